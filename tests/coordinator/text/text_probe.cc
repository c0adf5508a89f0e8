// Lets the conformance tests put questions to the tokenizer and the chat format.
//
// usage: text_probe VOCABULARY.gguf < requests > answers, each one JSON object on a line.
//   {"text": ..., "parse_special": ...}                      -> {"tokens": ..., "text": decoded}
//   {"template": ..., "messages": JSON text, "variables": JSON text, "add_generation_prompt": ...}
//                                                            -> {"tokens": ..., "text": rendered}
// A failure is {"error": ...}.
#include <iostream>
#include <string>

#include "base/status.h"
#include "coordinator/text/chat_format.h"
#include "coordinator/text/output_text.h"
#include "coordinator/text/tokenizer.h"
#include "model/gguf/model_file.h"
#include "nlohmann/json.hpp"

namespace weft {
namespace {

using Json = nlohmann::json;

absl::StatusOr<Json> Tokenize(const Tokenizer& tokenizer, const Json& request) {
  const EncodeOptions options{.add_bos = false, .parse_special = request.at("parse_special")};
  WEFT_ASSIGN_OR_RETURN(const auto tokens,
                        tokenizer.Encode(request.at("text").get<std::string>(), options));
  OutputText output(tokenizer, {}, /*starts_text=*/true);
  std::string text;
  for (const Token token : tokens) text += output.Push(token);
  return Json{{"tokens", tokens}, {"text", text + output.Finish()}};
}

absl::StatusOr<Json> Format(const Tokenizer& tokenizer, const Json& request) {
  WEFT_ASSIGN_OR_RETURN(const auto format,
                        ChatFormat::Load(request.at("template").get<std::string>(), tokenizer));
  const Chat chat{request.at("messages"), request.at("variables"),
                  request.at("add_generation_prompt")};
  WEFT_ASSIGN_OR_RETURN(const std::string text, format->Render(chat));
  WEFT_ASSIGN_OR_RETURN(const auto tokens, format->Encode(chat));
  return Json{{"tokens", tokens}, {"text", text}};
}

absl::Status Serve(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto file, gguf::ModelFile::Open(path));
  WEFT_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(file->metadata()));
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    const auto answer = (request.contains("template") ? Format : Tokenize)(*tokenizer, request);
    std::cout << (answer.ok() ? *answer : Json{{"error", Message(answer.status())}}) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? weft::Serve(argv[1]) : weft::InvalidArgument("usage: text_probe VOCABULARY.gguf");
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
