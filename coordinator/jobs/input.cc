#include "coordinator/jobs/input.h"

#include <xxhash.h>

#include <algorithm>
#include <deque>
#include <map>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/api/openai/fields.h"
#include "coordinator/text/utf8.h"

namespace weft::jobs {
namespace {

using openai::Endpoint;

constexpr int64_t kMostRequests = 10'000'000;
constexpr int kMostProblems = 100;
constexpr int kProblemsInAMessage = 10;
constexpr int64_t kMostSettingsBytes = kMiB;

absl::StatusOr<Endpoint> ParseEndpoint(std::string_view field, std::string_view path) {
  for (const Endpoint endpoint : {Endpoint::kChat, Endpoint::kCompletions}) {
    if (path == PathOf(endpoint)) return endpoint;
  }
  return WithDetail(InvalidArgument("{} is {:.80}, but must be {} or {}", field, ToText(path),
                                    PathOf(Endpoint::kChat), PathOf(Endpoint::kCompletions)),
                    Detail::kField, field);
}

v1::JobSettings::Format ChooseFormat(const std::string& name, std::string_view first_line) {
  const auto is_named = [&](const char* ending) { return absl::EndsWithIgnoreCase(name, ending); };
  // A JSON array counts, so that it is refused and not taken for prompts.
  std::string start(first_line);
  std::erase_if(start, absl::ascii_isspace);
  const bool is_json = start.starts_with('{') || start.starts_with("[{") || start == "[";
  return is_json || is_named(".jsonl") || is_named(".ndjson") || is_named(".json")
             ? v1::JobSettings::FORMAT_JSONL
             : v1::JobSettings::FORMAT_TEXT;
}

std::string IdText(const ClientJson& id) {
  return id.is_string() ? id.get<std::string>() : id.dump();
}

ClientJson TakeMember(ClientJson& object, const char* name) {
  const auto member = object.find(name);
  if (member == object.end()) return nullptr;
  ClientJson value = std::move(*member);
  object.erase(member);
  return value;
}

bool Lacks(const ClientJson& object, const std::string& name) {
  const auto member = object.find(name);
  return member == object.end() || member->is_null();
}

Entry FromPlainText(const std::string& text, bool raw) {
  if (raw) return {nullptr, Endpoint::kCompletions, {{"prompt", text}}};
  const ClientJson message = {{"role", "user"}, {"content", text}};
  return {nullptr, Endpoint::kChat, {{"messages", ClientJson::array({message})}}};
}

// OpenAI's line has the request under "body". Any other is the request.
absl::StatusOr<Entry> FromJsonText(const std::string& text) {
  WEFT_ASSIGN_OR_RETURN(ClientJson line, ParseClientJson(text));
  if (!line.is_object()) {
    return InvalidArgument("it must be a JSON object, but is of type {}", line.type_name());
  }
  ClientJson id = TakeMember(line, "id");
  if (ClientJson custom = TakeMember(line, "custom_id"); !custom.is_null()) id = std::move(custom);
  if (!id.is_null() && !id.is_string() && !id.is_number_integer()) {
    return InvalidArgument("its id must be a string or a whole number, not {:.80}", ToText(id));
  }
  if (!line.contains("body") && !line.contains("url")) {
    if (Lacks(line, "messages") && Lacks(line, "prompt")) {
      return InvalidArgument(R"(it has none of "prompt", "messages" and "body")");
    }
    const Endpoint endpoint = Lacks(line, "messages") ? Endpoint::kCompletions : Endpoint::kChat;
    return Entry{std::move(id), endpoint, std::move(line)};
  }
  absl::Status status;
  openai::Field fields(line, status);
  const std::optional<std::string> url = fields["url"].String();
  if (const openai::Field method = fields["method"]; method.String().value_or("POST") != "POST") {
    method.Fail("must be POST");
  }
  if (const openai::Field body = fields["body"]; body.Required() && !body->is_object()) {
    body.Fail("must be an object");
  }
  WEFT_RETURN_IF_ERROR(status);
  ClientJson body = TakeMember(line, "body");
  Endpoint endpoint = Lacks(body, "messages") ? Endpoint::kCompletions : Endpoint::kChat;
  if (url) {
    WEFT_ASSIGN_OR_RETURN(endpoint, ParseEndpoint("url", *url));
  }
  return Entry{std::move(id), endpoint, std::move(body)};
}

void AddSystemMessage(const std::string& system, ClientJson& messages) {
  if (system.empty() || !messages.is_array() || messages.empty()) return;
  const auto role = messages.front().find("role");
  if (role != messages.front().end() && (*role == "system" || *role == "developer")) return;
  messages.insert(messages.begin(), ClientJson{{"role", "system"}, {"content", system}});
}

// 96 bits of an id's hash stand for the id.
class IdLedger {
 public:
  void Add(const ClientJson& id, int64_t line) {
    const std::string text = IdText(id);
    const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
    marks_.emplace_back(hash.high64, static_cast<uint32_t>(hash.low64),
                        static_cast<uint32_t>(line));
  }

  // Calls `report` with each line whose id an earlier one has, and with that one.
  void FindRepeats(absl::FunctionRef<void(int64_t, int64_t)> report) {
    std::sort(marks_.begin(), marks_.end());
    for (size_t first = 0, i = 1; i < marks_.size(); ++i) {
      const auto [high, low, line] = marks_[i];
      if (high == std::get<0>(marks_[first]) && low == std::get<1>(marks_[first])) {
        report(line, std::get<2>(marks_[first]));
      } else {
        first = i;
      }
    }
  }

 private:
  std::deque<std::tuple<uint64_t, uint32_t, uint32_t>> marks_;
};

// By line. Only the first ones are kept.
class ProblemList {
 public:
  void Add(int64_t line, std::string message) {
    problems_.emplace(line, std::move(message));
    if (problems_.size() > kMostProblems) problems_.erase(std::prev(problems_.end()));
  }
  bool full() const { return problems_.size() == kMostProblems; }

  void CopyTo(v1::Job& job) const {
    for (const auto& [line, message] : problems_) {
      v1::Problem& problem = *job.add_problems();
      problem.set_line(line);
      problem.set_message(ValidUtf8(message));
    }
  }

 private:
  std::map<int64_t, std::string> problems_;
};

}  // namespace

absl::Status CheckSettings(const v1::JobSettings& settings) {
  if (settings.ByteSizeLong() > kMostSettingsBytes) {
    return InvalidArgument("the job's settings are over {}", FormatBytes(kMostSettingsBytes));
  }
  if (!v1::JobSettings::Format_IsValid(settings.format())) {
    return InvalidArgument("there is no format {}", static_cast<int>(settings.format()));
  }
  if (!settings.endpoint().empty()) {
    WEFT_RETURN_IF_ERROR(ParseEndpoint("endpoint", settings.endpoint()).status());
  }
  for (const auto& [name, text] :
       {std::pair{"defaults", settings.defaults()}, {"metadata", settings.metadata()}}) {
    const absl::StatusOr<ClientJson> json = ParseClientJson(text.empty() ? "{}" : text);
    WEFT_RETURN_IF_ERROR(Annotate(json.status(), name));
    if (!json->is_object()) return InvalidArgument("{} must be a JSON object", name);
  }
  // They need only suit one kind of request.
  const absl::Status for_chats = ToCompletion(FromPlainText("a", false), settings).status();
  if (ToCompletion(FromPlainText("a", true), settings).ok()) return absl::OkStatus();
  return Annotate(for_chats, "defaults");
}

absl::StatusOr<Entry> ReadEntry(const Lines& line, const v1::JobSettings& settings) {
  WEFT_ASSIGN_OR_RETURN(Entry entry,
                        settings.format() == v1::JobSettings::FORMAT_TEXT
                            ? absl::StatusOr<Entry>(FromPlainText(line.text(), settings.raw()))
                            : FromJsonText(line.text()));
  if (!settings.endpoint().empty() && settings.endpoint() != PathOf(entry.endpoint)) {
    return InvalidArgument("it is for {}, but the batch is for {}", PathOf(entry.endpoint),
                           settings.endpoint());
  }
  if (entry.custom_id.is_null()) entry.custom_id = fmt::format("request-{}", line.position() + 1);
  return entry;
}

absl::StatusOr<openai::Completion> ToCompletion(Entry entry, const v1::JobSettings& settings) {
  WEFT_ASSIGN_OR_RETURN(ClientJson defaults,
                        ParseClientJson(settings.defaults().empty() ? "{}" : settings.defaults()));
  ClientJson& body = entry.body;
  const ClientJson job_seed = TakeMember(defaults, "seed");
  if (!job_seed.is_null() && !job_seed.is_number_integer()) {
    return InvalidArgument("seed must be a whole number of at most 64 bits");
  }
  if (Lacks(body, "seed")) {
    const std::string id = IdText(entry.custom_id);
    body["seed"] = XXH3_64bits_withSeed(id.data(), id.size(),
                                        job_seed.is_null() ? 0 : job_seed.get<uint64_t>());
  }
  // Of a limit's two names, this one would win.
  if (!Lacks(body, "max_tokens")) defaults.erase("max_completion_tokens");
  if (entry.endpoint == Endpoint::kChat) {
    AddSystemMessage(settings.system(), body["messages"]);
  } else {
    defaults.erase("chat_template_kwargs");
  }
  for (const auto& [name, value] : defaults.items()) {
    if (Lacks(body, name)) body[name] = value;
  }
  WEFT_ASSIGN_OR_RETURN(openai::Completion completion, ReadCompletionFrom(entry.endpoint, body));
  completion.streams = completion.streams_usage = false;
  return completion;
}

absl::StatusOr<v1::Job> CheckInput(Source source, const v1::JobSettings& settings,
                                   const Visitor& visit) {
  WEFT_RETURN_IF_ERROR(CheckSettings(settings));
  if (settings.format() == v1::JobSettings::FORMAT_AUTO &&
      (absl::EndsWithIgnoreCase(settings.name(), ".csv") ||
       absl::EndsWithIgnoreCase(settings.name(), ".tsv"))) {
    return InvalidArgument(
        "{} is named like a table: make it JSONL, or give --format text if each whole line is a "
        "prompt",
        settings.name());
  }
  v1::Job job;
  v1::JobSettings& chosen = *job.mutable_settings() = settings;
  Lines lines(std::move(source));
  IdLedger ids;
  ProblemList problems;
  uint64_t digest = 0;
  while (!problems.full()) {
    absl::StatusOr<bool> has_line = lines.Advance();
    if (lines.position() == kMostRequests) {
      has_line = InvalidArgument("a job may have {} requests: split the file", kMostRequests);
    }
    if (absl::IsInvalidArgument(has_line.status())) {
      problems.Add(lines.number(), Message(has_line.status()));
      break;
    }
    WEFT_RETURN_IF_ERROR(has_line.status());
    if (!*has_line) {
      if (lines.position() < 0) problems.Add(0, "it has no requests");
      break;
    }
    if (chosen.format() == v1::JobSettings::FORMAT_AUTO) {
      chosen.set_format(ChooseFormat(settings.name(), lines.text()));
    }
    digest = XXH3_64bits_withSeed(lines.text().data(), lines.text().size(), digest);
    absl::StatusOr<Entry> entry = ReadEntry(lines, chosen);
    if (!entry.ok()) {
      problems.Add(lines.number(), Message(entry.status()));
      continue;
    }
    ids.Add(entry->custom_id, lines.number());
    if (visit) visit(lines, *std::move(entry), chosen);
  }
  ids.FindRepeats([&](int64_t line, int64_t first) {
    problems.Add(line, fmt::format("its id is that of line {} too", first));
  });
  problems.CopyTo(job);
  job.set_requests(job.problems().empty() ? lines.position() + 1 : 0);
  job.set_input_digest(fmt::format("{:016x}", digest));
  return job;
}

absl::Status ProblemsOf(const v1::Job& job) {
  if (job.problems().empty()) return absl::OkStatus();
  std::string text = job.settings().name().empty() ? "the input" : job.settings().name();
  text += " cannot be run:";
  for (int i = 0; i < std::min(job.problems_size(), kProblemsInAMessage); ++i) {
    const v1::Problem& problem = job.problems(i);
    text += problem.line() == 0 ? " " : fmt::format("\n  line {}: ", problem.line());
    text += problem.message();
  }
  if (const int more = job.problems_size() - kProblemsInAMessage; more > 0) {
    text += fmt::format("\n  and {}{} more",
                        job.problems_size() == kMostProblems ? "at least " : "", more);
  }
  if (job.settings().format() == v1::JobSettings::FORMAT_JSONL && job.problems(0).line() == 1 &&
      job.problems(0).message().find("JSON") != std::string::npos) {
    text +=
        "\nJSONL has a whole object on each line. For a prompt on each line, give --format text.";
  }
  return absl::InvalidArgumentError(text);
}

}  // namespace weft::jobs
