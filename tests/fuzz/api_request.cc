#include "base/status.h"
#include "coordinator/api/openai/response.h"
#include "coordinator/reply/parts.h"
#include "coordinator/reply/reply.h"
#include "coordinator/request_reader.h"
#include "coordinator/text/utf8.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/targets.h"

namespace weft::fuzz {
namespace {

// As if the model had written `script`, a byte at a time.
v1::GenerateResponse Answer(ReplySpec spec, std::string_view script) {
  constexpr Token kFirstByteToken = 5;
  Reply reply(std::move(spec));
  v1::GenerateResponse whole;
  for (size_t i = 0; i < script.size() && !reply.done(); ++i) {
    Update update;
    update.generated.emplace().set_id(kFirstByteToken + static_cast<uint8_t>(script[i]));
    if (i + 1 == script.size()) update.finish = v1::FINISH_REASON_LENGTH;
    if (!reply.Take(std::move(update)).ok()) break;
    const std::optional<v1::GenerateResponse> part = reply.NextPart();
    if (!part) continue;
    // Protobuf would refuse to send anything else.
    const v1::Choice& choice = part->choices(0);
    WEFT_CHECK(CheckUtf8(choice.text()).ok() && CheckUtf8(choice.reasoning()).ok());
    for (const v1::ToolCall& call : choice.tool_calls()) {
      WEFT_CHECK(CheckUtf8(call.name()).ok() && CheckUtf8(call.arguments()).ok());
    }
    AppendPart(*part, whole);
  }
  return whole;
}

}  // namespace

// A request's body, a zero byte, and the model's reply.
void ApiRequest(std::string_view input) {
  const std::string_view body = input.substr(0, input.find('\0'));
  const std::string_view script = input.substr(std::min(body.size() + 1, input.size()));
  for (const auto endpoint : {openai::Endpoint::kChat, openai::Endpoint::kCompletions}) {
    const absl::StatusOr<openai::Completion> completion = ReadCompletion(endpoint, body);
    absl::StatusOr<Work> work =
        completion.ok() ? ReadRequest(Model(), completion->requests.at(0)) : completion.status();
    if (!work.ok()) {
      WEFT_CHECK(openai::HttpStatusOf(work.status()) == 400);
      WEFT_CHECK(ParseClientJson(openai::ErrorJson(work.status(), 400)).ok());
    } else if (work->reply.beam_width == 0) {
      const v1::GenerateResponse whole = Answer(std::move(work->reply), script);
      openai::ResponseWriter writer(*completion, "model");
      WEFT_CHECK(ParseClientJson(writer.Whole({&whole, 1})).ok());
    }
  }
}

}  // namespace weft::fuzz
