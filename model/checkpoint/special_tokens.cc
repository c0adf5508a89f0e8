#include "model/checkpoint/special_tokens.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/status.h"

namespace weft::checkpoint {
namespace {

using Tokens = std::vector<std::string_view>;
using MaybeId = std::optional<uint32_t>;

// What the post-processor puts around a text.
struct Frame {
  MaybeId before;
  MaybeId after;
};

// `value` is one id, a list of them or null. Old files say -1 for none.
absl::StatusOr<std::vector<uint32_t>> ReadIds(const Json& value, const Tokens& tokens) {
  std::vector<uint32_t> ids;
  for (const Json& element : value.Elements().value_or(std::vector{value})) {
    WEFT_ASSIGN_OR_RETURN(const int64_t id, element.Integer());
    if (id >= std::ssize(tokens)) {
      return element.ShouldBe(fmt::format("an id below {}", tokens.size()));
    }
    if (id >= 0) ids.push_back(static_cast<uint32_t>(id));
  }
  return ids;
}

// `value` is a token's text, an object with that as its content, or null.
absl::StatusOr<MaybeId> FindNamed(const Json& value, const Tokens& tokens) {
  if (value.is_null()) return std::nullopt;
  WEFT_ASSIGN_OR_RETURN(const std::string_view text, value["content"].Or(value).String());
  const auto token = std::ranges::find(tokens, text);
  return token == tokens.end() ? std::nullopt : MaybeId(token - tokens.begin());
}

absl::Status ReadTemplate(const Json& processor, const Tokens& tokens, Frame& frame) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> pieces, processor["single"].Elements());
  MaybeId* side = &frame.before;
  for (const Json& piece : pieces) {
    if (piece.Has("Sequence")) {
      side = &frame.after;
      continue;
    }
    const Json name = piece["SpecialToken"]["id"];
    WEFT_ASSIGN_OR_RETURN(const std::string_view key, name.String());
    WEFT_ASSIGN_OR_RETURN(const auto ids, ReadIds(processor["special_tokens"][key]["ids"], tokens));
    if (ids.size() != 1 || side->has_value()) {
      return name.Unsupported("GGUF puts at most one token on each side of a text");
    }
    *side = ids.front();
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> ReadFrame(const Json& post_processor, const Tokens& tokens) {
  Frame frame;
  if (post_processor.is_null()) return frame;
  std::vector<Json> processors = {post_processor};
  if (post_processor.Has("processors")) {
    WEFT_ASSIGN_OR_RETURN(processors, post_processor["processors"].Elements());
  }
  for (const Json& processor : processors) {
    WEFT_ASSIGN_OR_RETURN(const std::string_view type, processor["type"].String());
    if (type == "ByteLevel") continue;  // It only adjusts offsets.
    if (type != "TemplateProcessing") return processor["type"].Unsupported();
    WEFT_RETURN_IF_ERROR(ReadTemplate(processor, tokens, frame));
  }
  return frame;
}

// Whether a text gets the token. Transformers' Llama tokenizer rebuilds its post-processor from
// `setting`, and every other one ignores that.
absl::StatusOr<bool> IsAdded(MaybeId framed, const Json& setting, const Json& tokenizer_class) {
  if (!tokenizer_class.String().value_or("").starts_with("LlamaTokenizer")) {
    return framed.has_value();
  }
  return setting.Bool(framed.has_value());
}

// GGUF has three keys for tokens that end a reply.
void DescribeEnds(MaybeId eos, std::vector<uint32_t> ends, const Tokens& tokens,
                  gguf::Metadata& metadata) {
  constexpr std::string_view kRoles[] = {"eos", "eot", "eom"};
  if (eos) ends.insert(ends.begin(), *eos);
  size_t used = 0;
  for (auto id = ends.begin(); id != ends.end(); ++id) {
    if (std::find(ends.begin(), id, *id) != id) continue;
    if (used == std::size(kRoles)) {
      LogWarning("{} will not end a reply: GGUF holds three end tokens", tokens[*id]);
    } else {
      metadata.SetUint32(fmt::format("tokenizer.ggml.{}_token_id", kRoles[used++]), *id);
    }
  }
}

}  // namespace

absl::Status DescribeSpecialTokens(const std::string& folder, const Json& tokenizer,
                                   const Json& settings, gguf::Metadata& metadata) {
  WEFT_ASSIGN_OR_RETURN(const Json config, Json::Read(folder + "/config.json"));
  WEFT_ASSIGN_OR_RETURN(const Json names, Json::ReadIfPresent(folder + "/special_tokens_map.json"));
  WEFT_ASSIGN_OR_RETURN(const Json generation,
                        Json::ReadIfPresent(folder + "/generation_config.json"));
  WEFT_ASSIGN_OR_RETURN(const Tokens tokens, metadata.Strings("tokenizer.ggml.tokens"));
  const auto named = [&](const char* key) {
    return FindNamed(settings[key].Or(names[key]), tokens);
  };
  const auto numbered = [&](const char* key) {
    return ReadIds(generation[key].Or(config[key]), tokens);
  };

  WEFT_ASSIGN_OR_RETURN(const Frame frame, ReadFrame(tokenizer["post_processor"], tokens));
  WEFT_ASSIGN_OR_RETURN(MaybeId bos, named("bos_token"));
  if (frame.before) bos = frame.before;
  if (!bos) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> starts, numbered("bos_token_id"));
    if (!starts.empty()) bos = starts.front();
  }
  if (bos) metadata.SetUint32("tokenizer.ggml.bos_token_id", *bos);

  WEFT_ASSIGN_OR_RETURN(const MaybeId eos, named("eos_token"));
  WEFT_ASSIGN_OR_RETURN(const std::vector<uint32_t> ends, numbered("eos_token_id"));
  DescribeEnds(eos ? eos : frame.after, ends, tokens, metadata);

  WEFT_ASSIGN_OR_RETURN(const MaybeId unknown, named("unk_token"));
  if (unknown) metadata.SetUint32("tokenizer.ggml.unknown_token_id", *unknown);
  WEFT_ASSIGN_OR_RETURN(const MaybeId padding, named("pad_token"));
  if (padding) metadata.SetUint32("tokenizer.ggml.padding_token_id", *padding);

  const Json tokenizer_class = settings["tokenizer_class"];
  WEFT_ASSIGN_OR_RETURN(const bool add_bos,
                        IsAdded(frame.before, settings["add_bos_token"], tokenizer_class));
  WEFT_ASSIGN_OR_RETURN(const bool add_eos,
                        IsAdded(frame.after, settings["add_eos_token"], tokenizer_class));
  metadata.SetBool("tokenizer.ggml.add_bos_token", add_bos && bos);
  metadata.SetBool("tokenizer.ggml.add_eos_token", add_eos);
  return absl::OkStatus();
}

}  // namespace weft::checkpoint
