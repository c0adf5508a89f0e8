#include "model/checkpoint/chat_templates.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/mapped_file.h"
#include "base/status.h"

namespace weft::checkpoint {
namespace {

constexpr std::string_view kKey = "tokenizer.chat_template";

absl::Status DescribeList(const Json& list, gguf::Metadata& metadata) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<Json> entries, list.Elements());
  std::vector<std::string> others;
  for (const Json& entry : entries) {
    WEFT_ASSIGN_OR_RETURN(const std::string_view name, entry["name"].String());
    WEFT_ASSIGN_OR_RETURN(const std::string_view source, entry["template"].String());
    if (name == "default") {
      metadata.SetString(kKey, source);
      continue;
    }
    std::string& word = others.emplace_back(name);
    std::ranges::replace_if(
        word, [](char c) { return !absl::ascii_isalnum(c); }, '_');
    metadata.SetString(fmt::format("{}.{}", kKey, word), source);
  }
  if (!others.empty()) metadata.SetStrings("tokenizer.chat_templates", others);
  return absl::OkStatus();
}

}  // namespace

absl::Status DescribeChatTemplates(const std::string& folder, const Json& settings,
                                   gguf::Metadata& metadata) {
  const auto file = MappedFile::Open(folder + "/chat_template.jinja");
  if (file.ok()) {
    const auto bytes = (*file)->bytes();
    // Transformers reads the file in text mode, so a Windows checkout means the same template.
    metadata.SetString(
        kKey, absl::StrReplaceAll({reinterpret_cast<const char*>(bytes.data()), bytes.size()},
                                  {{"\r\n", "\n"}}));
    return absl::OkStatus();
  }
  if (!absl::IsNotFound(file.status())) return file.status();

  WEFT_ASSIGN_OR_RETURN(const Json separate, Json::ReadIfPresent(folder + "/chat_template.json"));
  const Json value = settings["chat_template"].Or(separate["chat_template"]);
  if (value.is_null() || value.is_array()) return DescribeList(value, metadata);
  WEFT_ASSIGN_OR_RETURN(const std::string_view source, value.String());
  metadata.SetString(kKey, source);
  return absl::OkStatus();
}

}  // namespace weft::checkpoint
