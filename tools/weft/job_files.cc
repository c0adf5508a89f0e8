#include "tools/weft/job_files.h"

#include <unistd.h>

#include <filesystem>
#include <utility>

#include "base/log.h"
#include "coordinator/jobs/input.h"
#include "coordinator/request_checks.h"
#include "coordinator/text/utf8.h"
#include "tools/weft/reply.h"

namespace weft {
namespace {

constexpr int kMostWarnings = 5;

absl::StatusOr<v1::JobSettings::Format> ParseJobFormat(const std::string& text) {
  return ParseChoice<v1::JobSettings::Format>(text, {{"auto", v1::JobSettings::FORMAT_AUTO},
                                                     {"jsonl", v1::JobSettings::FORMAT_JSONL},
                                                     {"text", v1::JobSettings::FORMAT_TEXT}});
}

// What the flags of `weft run` have set, under the HTTP API's names.
absl::Status AddFieldsOf(const v1::GenerateRequest& reply, ClientJson& fields) {
  const auto add = [&](const char* name, bool is_set, const auto& value) {
    if (is_set) fields[name] = value;
  };
  const v1::Sampling& sampling = reply.sampling();
  add("max_tokens", reply.has_max_tokens(), reply.max_tokens());
  add("stop", !reply.stop().empty(), std::vector(reply.stop().begin(), reply.stop().end()));
  add("ignore_eos", reply.ignore_eos(), true);
  add("temperature", sampling.has_temperature(), sampling.temperature());
  add("top_k", sampling.top_k() != 0, sampling.top_k());
  add("top_p", sampling.has_top_p(), sampling.top_p());
  add("min_p", sampling.min_p() != 0, sampling.min_p());
  add("repeat_penalty", sampling.has_repeat_penalty(), sampling.repeat_penalty());
  add("frequency_penalty", sampling.frequency_penalty() != 0, sampling.frequency_penalty());
  add("presence_penalty", sampling.presence_penalty() != 0, sampling.presence_penalty());
  add("seed", sampling.has_seed(), sampling.seed());
  add("beam_width", reply.beam_width() != 0, reply.beam_width());
  add("length_penalty", reply.has_length_penalty(), reply.length_penalty());
  if (const std::string& variables = reply.chat().chat_template_kwargs(); !variables.empty()) {
    WEFT_ASSIGN_OR_RETURN(fields["chat_template_kwargs"], ParseClientJson(variables));
  }
  return absl::OkStatus();
}

}  // namespace

void JobInput::Declare(Flags& flags) {
  flags.Group("For the lines that do not say");
  flags.Add("--format", "KIND", "jsonl, text for a prompt on each line, or auto (default)",
            [&](const std::string& text) {
              WEFT_ASSIGN_OR_RETURN(const v1::JobSettings::Format format, ParseJobFormat(text));
              settings_.set_format(format);
              return absl::OkStatus();
            });
  flags.Add("--raw", "", "Continue each line of text, without the chat template",
            [&](const std::string&) {
              settings_.set_raw(true);
              return absl::OkStatus();
            });
  flags.Text("--defaults", "JSON", *settings_.mutable_defaults(),
             "Any fields of OpenAI's requests, such as response_format");
  DeclareReplyFlags(flags, reply_);
}

absl::StatusOr<v1::JobSettings> JobInput::Settings() const {
  v1::JobSettings settings = settings_;
  settings.set_name(path == "-" ? "" : ValidUtf8(std::filesystem::path(path).filename().string()));
  absl::StatusOr<ClientJson> fields =
      ParseClientJson(settings.defaults().empty() ? "{}" : settings.defaults());
  WEFT_RETURN_IF_ERROR(Annotate(fields.status(), "--defaults"));
  if (!fields->is_object()) return InvalidArgument("--defaults must be a JSON object");
  WEFT_RETURN_IF_ERROR(CheckSettings(reply_));
  WEFT_RETURN_IF_ERROR(Annotate(AddFieldsOf(reply_, *fields), "--chat-template-kwargs"));
  settings.set_defaults(fields->empty() ? "" : ToText(*fields));
  for (const v1::Message& message : reply_.chat().messages())
    settings.set_system(message.content());
  if (settings.raw() && !settings.system().empty())
    return InvalidArgument("--raw has no use for --system");
  return settings;
}

absl::StatusOr<v1::Job> JobInput::Check() const {
  WEFT_ASSIGN_OR_RETURN(const v1::JobSettings given, Settings());
  WEFT_ASSIGN_OR_RETURN(jobs::Source source, OpenInput(path));
  std::vector<std::string> warnings;
  int64_t doomed = 0;
  int64_t short_ones = 0;
  const bool has_limit = given.defaults().find("_tokens\"") != std::string::npos;
  const auto visit = [&](const jobs::Lines& line, jobs::Entry entry,
                         const v1::JobSettings& settings) {
    short_ones += !has_limit && entry.endpoint == openai::Endpoint::kCompletions &&
                  !entry.body.contains("max_tokens") &&
                  !entry.body.contains("max_completion_tokens");
    const absl::StatusOr<openai::Completion> completion = ToCompletion(std::move(entry), settings);
    const absl::Status status =
        completion.ok() ? CheckSettings(completion->requests[0]) : completion.status();
    if (!status.ok() && ++doomed <= kMostWarnings) {
      warnings.push_back(
          fmt::format("line {} will get an error: {}", line.number(), Message(status)));
    }
  };
  WEFT_ASSIGN_OR_RETURN(v1::Job job, jobs::CheckInput(std::move(source), given, visit));
  WEFT_RETURN_IF_ERROR(jobs::ProblemsOf(job));
  for (const std::string& warning : warnings) LogWarning("{}", warning);
  if (doomed > kMostWarnings) LogWarning("so will {} more", doomed - kMostWarnings);
  if (std::cmp_equal(doomed, job.requests())) return InvalidArgument("every request would fail");
  if (short_ones > 0) {
    LogWarning(
        "completions with no max_tokens ({} of them) end after 16 tokens, as OpenAI's do; -n "
        "changes that",
        short_ones);
  }
  return job;
}

absl::StatusOr<v1::Job> JobInput::Submit(const Client& client, const std::string& id,
                                         const CallOptions& options) const {
  v1::SubmitJobRequest request;
  WEFT_RETURN_IF_ERROR(Annotate(CheckUtf8(id), "--id"));
  request.set_id(id);
  WEFT_ASSIGN_OR_RETURN(*request.mutable_settings(), Settings());
  WEFT_ASSIGN_OR_RETURN(const jobs::Source source, OpenInput(path));
  return client.SubmitJob(std::move(request), source, options);
}

absl::StatusOr<JobOutput> JobOutput::Open(const std::string& path) {
  OpenFile file(path == "-" ? stdout : std::fopen(path.c_str(), "wbe"));
  if (!file) return ErrnoError("cannot write " + path);
  return JobOutput(path, std::move(file));
}

absl::Status JobOutput::CatchUp(const Client& client, const v1::Job& job, bool may_skip) {
  WEFT_RETURN_IF_ERROR(failure_);
  if (rows_ >= job.succeeded() + job.failed()) return absl::OkStatus();
  v1::ReadResultsRequest request;
  request.set_id(job.id());
  request.set_start(next_position_);
  request.set_until_gap(!may_skip && job.state() == v1::Job::STATE_RUNNING);
  return client.ReadResults(request, [&](const v1::Results& page) {
    std::string text;
    for (const v1::Result& result : page.results()) {
      text.append(result.json()) += '\n';
      next_position_ = result.position() + 1;
    }
    if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
        std::fflush(file_.get()) != 0) {
      return failure_ = ErrnoError("cannot write " + path_);
    }
    rows_ += page.results_size();
    return absl::OkStatus();
  });
}

// A network file system may only now say that it is full. A pipe cannot be synced.
absl::Status JobOutput::Sync() {
  if (fsync(fileno(file_.get())) == 0 || errno == EINVAL) return absl::OkStatus();
  return ErrnoError("cannot write " + path_);
}

}  // namespace weft
