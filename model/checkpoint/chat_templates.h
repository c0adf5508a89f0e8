#pragma once

#include <string>

#include "absl/status/status.h"
#include "model/checkpoint/json.h"
#include "model/gguf/metadata.h"

namespace weft::checkpoint {

// Writes the chat template, if there is one: that of chat_template.jinja, else of `settings`
// (tokenizer_config.json), else of chat_template.json. The JSON files may list several by name.
absl::Status DescribeChatTemplates(const std::string& folder, const Json& settings,
                                   gguf::Metadata& metadata);

}  // namespace weft::checkpoint
