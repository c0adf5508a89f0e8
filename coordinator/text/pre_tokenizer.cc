#include "coordinator/text/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "coordinator/text/utf8.h"
#include "fmt/format.h"

namespace weft {
namespace {

// The patterns are those of each family's tokenizer.json, but falcon3, pixtral and smaug-bpe have
// the rules that llama.cpp gives them. None matches the empty string.
constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// The original takes Han out of GPT-4o's two classes of letters. PCRE2 cannot intersect classes, so
// these list what they leave out. Its plain \p{Han} would also match CJK punctuation.
constexpr std::string_view kKimiK2 =
    R"(\p{sc:Han}+)"
    R"(|[^\r\n\p{L}\p{N}]?[^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}]*)"
    R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[^\p{sc:Han}\p{Ll}\p{N}\p{P}\p{S}\p{Z}\p{C}]+)"
    R"([^\p{sc:Han}\p{Lu}\p{Lt}\p{N}\p{P}\p{S}\p{Z}\p{C}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekV3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekCasedLetters =
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
    R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
    R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556})"
    R"(\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF})"
    R"(\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
    R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D})"
    R"(\x{1F5F}-\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4})"
    R"(\x{1FC6}-\x{1FCC}\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4})"
    R"(\x{1FF6}-\x{1FFC}\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124})"
    R"(\x{2126}\x{2128}\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F})"
    R"(\x{2145}-\x{2149}\x{214E}\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4})"
    R"(\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3}\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F})"
    R"(\x{A771}-\x{A787}\x{A78B}-\x{A78E}\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17})"
    R"(\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A}\x{10400}-\x{1044F}\x{104B0}-\x{104D3})"
    R"(\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-\x{10CF2}\x{118A0}-\x{118DF})"
    R"(\x{1E900}-\x{1E943}]+)";
constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
constexpr std::string_view kDeepSeekCjk = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";
// The same matches as \s+$, which would rescan a run of spaces from each of its positions.
constexpr std::string_view kTrailingSpace = R"((?<!\s)\s++\z)";

constexpr PreTokenizerRules kRules[] = {
    {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral"},
     .patterns = {kLlama3},
     .prefers_whole_words = true,
     .adds_bos = true},
    {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {kQwen2}, .normalizes_to_nfc = true},
    {.names = {"qwen35"}, .patterns = {kQwen35}, .normalizes_to_nfc = true},
    {.names = {"smollm", "refact", "starcoder"}, .patterns = {R"(\p{N})", kGpt2}},
    {.names = {"gpt-2"}, .patterns = {kGpt2}},
    {.names = {"olmo", "mpt"}, .patterns = {kGpt2}, .normalizes_to_nfc = true},
    {.names = {"dbrx", "smaug-bpe"}, .patterns = {kLlama3}},
    {.names = {"glm4"}, .patterns = {kLlama3}, .prefers_whole_words = true},
    {.names = {"gpt-4o"}, .patterns = {kGpt4o}, .prefers_whole_words = true},
    {.names = {"kimi-k2"}, .patterns = {kKimiK2}, .prefers_whole_words = true},
    {.names = {"tekken"}, .patterns = {kTekken}, .prefers_whole_words = true, .adds_bos = true},
    {.names = {"deepseek-llm"},
     .patterns = {R"([\r\n])", kDeepSeekCasedLetters, kDeepSeekPunctuation, kTrailingSpace,
                  kDeepSeekCjk, R"(\p{N}+)"}},
    {.names = {"deepseek-v3"},
     .patterns = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", kDeepSeekV3}},
    {.names = {"deepseek-coder"},
     .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, R"(\p{N})"}},
};

}  // namespace

template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freer<kFree>>;

class PreTokenizer::Pattern {
 public:
  explicit Pattern(std::string_view source) {
    // PCRE2's \s also matches U+180E, which Unicode and the models' own tokenizers do not.
    const std::string exact = absl::StrReplaceAll(
        std::string(source), {{R"(\s)", R"(\p{White_Space})"}, {R"(\S)", R"(\P{White_Space})"}});
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(exact.data()), exact.size(),
                              PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr));
    WEFT_CHECK(code_ != nullptr);
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where it cannot, PCRE2 interprets.
    // A match backtracks over its run at most a few times, but the run may be megabytes long.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
  }

  // Hands `sink` the matches in `text` and the gaps between them.
  absl::Status Cut(std::string_view text, pcre2_match_data* match, WordSink sink) const {
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match);
    size_t offset = 0;
    while (offset < text.size()) {
      const int result =
          pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                      PCRE2_NO_UTF_CHECK, match, context_.get());
      if (result == PCRE2_ERROR_NOMATCH) break;
      if (result < 0) return Internal("the pre-tokenizer failed with PCRE2 error {}", result);
      if (bounds[0] > offset) sink(text.substr(offset, bounds[0] - offset));
      sink(text.substr(bounds[0], bounds[1] - bounds[0]));
      offset = bounds[1];
    }
    if (offset < text.size()) sink(text.substr(offset));
    return absl::OkStatus();
  }

 private:
  Owned<pcre2_code, pcre2_code_free> code_;
  Owned<pcre2_match_context, pcre2_match_context_free> context_{
      pcre2_match_context_create(nullptr)};
};

absl::StatusOr<PreTokenizer> PreTokenizer::Create(std::string_view name) {
  std::vector<std::string_view> known;
  for (const PreTokenizerRules& rules : kRules) {
    if (name.empty() || std::ranges::count(rules.names, name) == 0) {
      for (const std::string_view other : rules.names) {
        if (!other.empty()) known.push_back(other);
      }
      continue;
    }
    PreTokenizer pre_tokenizer(rules);
    for (const std::string_view source : rules.patterns) {
      if (!source.empty()) pre_tokenizer.patterns_.push_back(std::make_shared<Pattern>(source));
    }
    return pre_tokenizer;
  }
  return Unimplemented("the pre-tokenizer \"{}\" is not supported; these are: {}", ValidUtf8(name),
                       fmt::join(known, ", "));
}

absl::Status PreTokenizer::Split(std::string_view text, WordSink sink) const {
  std::string normal;
  if (rules_->normalizes_to_nfc) text = normal = NormalizeNfc(text);

  const Owned<pcre2_match_data, pcre2_match_data_free> match(pcre2_match_data_create(1, nullptr));
  std::vector<std::string_view> pieces = {text};
  for (size_t i = 0; i + 1 < patterns_.size(); ++i) {
    const auto keep = [&](std::string_view piece) { pieces.push_back(piece); };
    for (const std::string_view piece : std::exchange(pieces, {})) {
      WEFT_RETURN_IF_ERROR(patterns_[i]->Cut(piece, match.get(), keep));
    }
  }
  for (const std::string_view piece : pieces) {
    WEFT_RETURN_IF_ERROR(patterns_.back()->Cut(piece, match.get(), sink));
  }
  return absl::OkStatus();
}

}  // namespace weft
