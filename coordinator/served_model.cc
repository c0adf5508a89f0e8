#include "coordinator/served_model.h"

#include <xxhash.h>

#include <filesystem>

#include "base/log.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/chat/conversation.h"
#include "coordinator/chat/reply_syntax.h"
#include "coordinator/served_weights.h"
#include "coordinator/text/utf8.h"
#include "model/gguf/model_file.h"

namespace weft {
namespace {

constexpr std::string_view kTemplateKey = "tokenizer.chat_template";

absl::Status CheckSize(std::string_view what, int64_t bytes) {
  constexpr int64_t kMost = 32 * kMiB;
  if (bytes <= kMost) return absl::OkStatus();
  return InvalidArgument("the {} has {} bytes, but may have {}", what, bytes, FormatBytes(kMost));
}

absl::StatusOr<v1::Model> DescribeModel(const gguf::ModelFile& file, const ModelSpec& spec) {
  v1::Model model;
  const std::string stem = std::filesystem::path(file.path()).stem();
  model.set_name(ValidUtf8(file.metadata().String("general.name").value_or(stem)));
  model.set_architecture(spec.architecture);
  WEFT_ASSIGN_OR_RETURN(*model.mutable_fingerprint(), file.Fingerprint());
  for (const gguf::TensorInfo& tensor : file.tensors()) {
    model.set_parameters(model.parameters() + tensor.rows() * tensor.columns());
    model.set_bytes(model.bytes() + tensor.bytes());
  }
  model.set_layers(spec.layer_count());
  model.set_vocabulary(spec.vocabulary);
  return model;
}

// Jobs store this text, and compare it with what later releases write.
std::string DescribeSettings(const ModelSpec& spec, const ModelOptions& options) {
  std::string flags;
  const auto add = [&](bool is_given, std::string_view name, const auto& value) {
    if (is_given) flags += fmt::format("{}--{} {}", flags.empty() ? "" : " ", name, value);
  };
  const RopeOverride& rope = options.rope;
  const std::string text = options.chat_template.value_or("");
  add(options.kv_type != KvType::kF16, "kv-type",
      options.kv_type == KvType::kQ8_0 ? "q8_0" : "q4_0");
  add(!rope.scaling.empty(), "rope-scaling", rope.scaling);
  add(rope.factor != 0, "rope-scale", fmt::format("{:g}", rope.factor));
  add(rope.original_context != 0, "yarn-orig-ctx", rope.original_context);
  add(spec.rope.is_limited, "ctx", fmt::format("(at most {})", spec.rope.original_context));
  add(options.chat_template.has_value(), "chat-template",
      fmt::format("({:016x})", XXH3_64bits(text.data(), text.size())));
  return flags;
}

}  // namespace

ServedModel::ServedModel() = default;
ServedModel::~ServedModel() = default;

absl::StatusOr<std::unique_ptr<ServedModel>> ServedModel::Open(const ModelOptions& options) {
  std::unique_ptr<ServedModel> model(new ServedModel);
  WEFT_ASSIGN_OR_RETURN(model->weights_, ServedWeights::Open(options.path));
  const gguf::ModelFile& file = model->weights_->file();
  WEFT_ASSIGN_OR_RETURN(model->spec_, ReadModelSpec(file, options.rope));
  model->spec_.SetKvType(options.kv_type);
  WEFT_ASSIGN_OR_RETURN(model->tokenizer_, Tokenizer::Load(file.metadata()));
  const Tokenizer& tokenizer = *model->tokenizer_;
  if (tokenizer.size() != model->spec_.vocabulary) {
    return InvalidArgument("{} has {} tokens in its tokenizer but {} in its embedding table",
                           options.path, tokenizer.size(), model->spec_.vocabulary);
  }
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.EndsGeneration(token)) model->end_tokens_.push_back(token);
  }
  model->no_chats_ = model->LoadChatFormat(file.metadata(), options);
  if (options.chat_template) WEFT_RETURN_IF_ERROR(model->no_chats_);
  if (!model->no_chats_.ok() && file.metadata().Has(kTemplateKey)) {
    LogWarning("chats will be refused: {}", Message(model->no_chats_));
  }

  WEFT_ASSIGN_OR_RETURN(model->description_, DescribeModel(file, model->spec_));
  model->description_.set_settings(DescribeSettings(model->spec_, options));
  model->description_.set_has_chat_template(model->no_chats_.ok());
  if (tokenizer.bos()) model->description_.set_bos_token_id(*tokenizer.bos());

  internal::Welcome& welcome = model->welcome_;
  welcome.set_model_path(std::filesystem::absolute(file.path()).string());
  welcome.set_fingerprint(model->description_.fingerprint());
  welcome.set_fetch_key(model->weights_->key());
  welcome.set_rope_scaling(options.rope.scaling);
  welcome.set_rope_factor(options.rope.factor);
  welcome.set_rope_original_context(options.rope.original_context);
  welcome.set_rope_context(options.rope.context);
  welcome.set_kv_bits(static_cast<int>(options.kv_type));
  return model;
}

absl::Status ServedModel::LoadChatFormat(const gguf::Metadata& metadata,
                                         const ModelOptions& options) {
  if (!options.chat_template && !metadata.Has(kTemplateKey)) {
    return FailedPrecondition(
        "the model has no chat template: send it plain text (--raw), or give it one "
        "(--chat-template)");
  }
  WEFT_ASSIGN_OR_RETURN(const std::string_view source,
                        options.chat_template ? std::string_view(*options.chat_template)
                                              : metadata.String(kTemplateKey));
  WEFT_ASSIGN_OR_RETURN(chat_format_, ChatFormat::Load(source, *tokenizer_));
  dialect_ = DialectOf({source, *tokenizer_});
  marker_tokens_ = MarkerTokens(dialect_, *tokenizer_);
  return absl::OkStatus();
}

const grammar::TokenTrie& ServedModel::token_trie() const {
  std::call_once(has_token_trie_, [&] {
    std::vector<grammar::Piece> pieces;
    for (Token token = 0; token < tokenizer_->size(); ++token) {
      if (!tokenizer_->EndsGeneration(token)) pieces.push_back({tokenizer_->Piece(token), token});
    }
    token_trie_.emplace(std::move(pieces));
  });
  return *token_trie_;
}

absl::StatusOr<std::vector<Token>> ServedModel::EncodeText(std::string_view text,
                                                           EncodeOptions options) const {
  WEFT_RETURN_IF_ERROR(CheckSize("text", std::ssize(text)));
  return tokenizer_->Encode(text, options);
}

absl::StatusOr<std::vector<Token>> ServedModel::EncodeChat(const v1::Chat& chat) const {
  WEFT_RETURN_IF_ERROR(CheckSize("chat", static_cast<int64_t>(chat.ByteSizeLong())));
  WEFT_RETURN_IF_ERROR(no_chats_);
  WEFT_ASSIGN_OR_RETURN(const Chat checked, ForTemplate(chat, dialect_));
  return chat_format_->Encode(checked);
}

}  // namespace weft
