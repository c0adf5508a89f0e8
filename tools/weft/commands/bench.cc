#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "base/log.h"
#include "base/random.h"
#include "base/token.h"
#include "coordinator/text/utf8.h"
#include "tools/weft/command.h"
#include "tools/weft/io.h"
#include "tools/weft/models/random_model.h"
#include "tools/weft/report.h"
#include "tools/weft/stopwatch.h"
#include "tools/weft/target.h"

namespace weft {
namespace {

struct Row {
  BenchTest test;
  BenchResult result;
};

std::string RowsAsJson(const std::vector<Row>& rows) {
  std::vector<std::string> objects;
  for (const auto& [test, result] : rows) {
    objects.push_back(
        fmt::format(R"({{"test": "{}", "tokens_per_second": {:.3f}, "stddev": {:.3f}{}}})",
                    test.name, result.tokens_per_second, result.deviation,
                    test.beams > 0 ? fmt::format(R"(, "kv_tokens": {})", result.kv_tokens) : ""));
  }
  return fmt::format("[{}]\n", absl::StrJoin(objects, ", "));
}

std::string RowsAsTable(const std::vector<Row>& rows) {
  std::vector<std::vector<std::string>> table = {{"test", "tokens/s"}};
  if (rows.back().test.beams > 0) table[0].emplace_back("tokens of cache");
  for (const auto& [test, result] : rows) {
    table.push_back(
        {test.name, fmt::format("{:.2f} ± {:.2f}", result.tokens_per_second, result.deviation)});
    if (test.beams > 0) table.back().push_back(std::to_string(result.kv_tokens));
  }
  return FormatTable(table);
}

class BenchCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    DeclareList(flags, "-p,--prompt", prompts_, 0, kMostTokens,
                "Prompt lengths (default: 512; 0 for none)");
    DeclareList(flags, "-n,--generate", replies_, 0, kMostTokens,
                "Tokens to decode (default: 128; 0 for none)");
    DeclareList(flags, "--clients", clients_, 1, 1024, "Streams that decode at once (default: 1)");
    DeclareList(flags, "--beams", beams_, 1, 64,
                "Widths of beam searches, which decode after the longest prompt");
    flags.Count("-d,--depth", depth_, 0, kMostTokens,
                "Tokens of context that come before each test, in whole pages of 64");
    flags.Switch("--repeat", repeats_,
                 "Decode tokens that repeat that context, as drafts would guess");
    flags.Count("-r,--repetitions", repetitions_, 1, 1 << 20, "After one to warm up (default: 5)");
    flags.Path("-f,--file", "FILE", text_path_,
               "Text to use in place of random tokens, which may choose other experts");
    flags.Switch("--json", json_, "Print JSON");
    flags.Group("Model");
    flags.Parsed("--shape", "SHAPE", shape_, NamedShape,
                 "Random weights in place of -m: tiny, 1b, 7b, 8b, 70b, tiny-moe, moe, "
                 "30b-moe or 235b-moe");
    flags.Text("--type", "TYPE", type_,
               "Of those weights: a tensor type, or a mix such as Q4_K_M (default: Q4_0)");
    target_.Declare(flags);
  }

  absl::Status Run() override {
    const std::vector<BenchTest> tests = Tests();
    if (tests.empty()) return InvalidArgument("-p 0 with -n 0 leaves nothing to measure");
    if (depth_ % kPageTokens != 0) {
      return InvalidArgument("--depth {} is not a multiple of {}", depth_, kPageTokens);
    }
    if (repeats_ && (depth_ == 0 || !beams_.empty())) {
      return InvalidArgument("--repeat needs --depth, and no --beams");
    }
    if (!shape_ && !type_.empty()) return InvalidArgument("--type needs --shape");
    if (!shape_ && !target_.remote() && target_.cluster_flags().model.empty()) {
      return InvalidArgument("give one of --shape, -m and --server");
    }
    v1::TokenizeRequest text;
    if (!text_path_.empty()) {
      WEFT_ASSIGN_OR_RETURN(*text.mutable_text(), ReadInput(text_path_));
      WEFT_RETURN_IF_ERROR(Annotate(CheckUtf8(text.text()), text_path_));
    }
    WEFT_ASSIGN_OR_RETURN(const Client* client,
                          shape_ ? ConnectToRandomModel() : target_.Connect());
    WEFT_ASSIGN_OR_RETURN(const v1::Model model, client->GetModel());

    for (const BenchTest& test : tests) {
      if (test.context() > model.context_tokens()) {
        return InvalidArgument("{} needs a context of {} tokens, not {}", test.name, test.context(),
                               model.context_tokens());
      }
    }

    WEFT_ASSIGN_OR_RETURN(std::vector<int32_t> tokens, TokensOf(text, *client, tests));
    Stopwatch stopwatch(*client, model, std::move(tokens));
    std::vector<Row> rows;
    for (const BenchTest& test : tests) {
      LogInfo("measuring {}", test.name);
      WEFT_ASSIGN_OR_RETURN(const BenchResult result, stopwatch.Measure(test, repetitions_));
      rows.push_back({test, result});
    }
    Print(json_ ? RowsAsJson(rows) : RowsAsTable(rows));
    return absl::OkStatus();
  }

 private:
  static void DeclareList(Flags& flags, const char* names, std::vector<int>& list, int least,
                          int most, const char* help) {
    flags
        .Setter<int>(
            names, least, most, [&list](int value) { list.push_back(value); }, help)
        .list = true;
  }

  std::vector<BenchTest> Tests() const {
    const auto or_default = [](const std::vector<int>& list, int fallback) {
      return list.empty() ? std::vector{fallback} : list;
    };
    std::vector<BenchTest> tests;
    int longest_prompt = 0;
    for (const int tokens : or_default(prompts_, 512)) {
      longest_prompt = std::max(longest_prompt, tokens);
      if (tokens > 0) {
        tests.push_back({.name = fmt::format("pp{}", tokens), .prompt_tokens = tokens});
      }
    }
    for (const int tokens : or_default(replies_, 128)) {
      for (const int clients : or_default(clients_, 1)) {
        const std::string name =
            fmt::format("tg{}{}", tokens, clients > 1 ? fmt::format("x{}", clients) : "");
        if (tokens == 0) continue;
        if (beams_.empty()) tests.push_back({.name = name, .steps = tokens, .clients = clients});
        for (const int beams : beams_) {
          tests.push_back({.name = fmt::format("{}b{}", name, beams),
                           .steps = tokens,
                           .clients = clients,
                           .beams = beams,
                           .cached_tokens = longest_prompt / kPageTokens * kPageTokens});
        }
      }
    }
    for (BenchTest& test : tests) {
      if (depth_ > 0) test.name += fmt::format("@{}", depth_);
      test.cached_tokens += depth_;
      test.repeats = repeats_;
    }
    return tests;
  }

  // None without --file.
  absl::StatusOr<std::vector<int32_t>> TokensOf(const v1::TokenizeRequest& text,
                                                const Client& client,
                                                const std::vector<BenchTest>& tests) const {
    if (text_path_.empty()) return std::vector<int32_t>();
    WEFT_ASSIGN_OR_RETURN(const v1::TokenizeResponse tokens, client.Tokenize(text));
    int64_t needed = 0;
    for (const BenchTest& test : tests)
      needed += (repetitions_ + 1) * test.context() * test.clients;
    if (tokens.ids_size() < needed) {
      return InvalidArgument("{} has {} tokens, and these tests need {}", text_path_,
                             tokens.ids_size(), needed);
    }
    return std::vector<int32_t>(tokens.ids().begin(), tokens.ids().end());
  }

  // The file has no name once it is written, so it goes when this process does, however that is.
  absl::StatusOr<const Client*> ConnectToRandomModel() {
    std::string& path = target_.cluster_flags().model;
    if (!path.empty() || target_.remote()) {
      return InvalidArgument("give only one of --shape, -m and --server");
    }
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
    if (error) {
      return InvalidArgument("there is no folder for temporary files: {}", error.message());
    }
    const std::string name = folder / fmt::format("weft-bench-{:x}.gguf", RandomBits());
    WEFT_RETURN_IF_ERROR(
        WriteRandomModel(*shape_, type_.empty() ? "Q4_0" : type_, /*seed=*/1, name));
    const int descriptor = open(name.c_str(), O_RDONLY | O_CLOEXEC);
    unlink(name.c_str());
    if (descriptor < 0) return ErrnoError("cannot open " + name);
    path = fmt::format("/proc/{}/fd/{}", getpid(), descriptor);
    return target_.Connect();
  }

  std::vector<int> prompts_;
  std::vector<int> replies_;
  std::vector<int> clients_;
  std::vector<int> beams_;
  int depth_ = 0;
  bool repeats_ = false;
  int repetitions_ = 5;
  std::string text_path_;
  bool json_ = false;
  std::optional<RandomShape> shape_;
  std::string type_;
  Target target_;
};

}  // namespace

std::unique_ptr<Command> MakeBenchCommand() { return std::make_unique<BenchCommand>(); }

}  // namespace weft
