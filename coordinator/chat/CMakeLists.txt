weft_library(weft_chat
  SOURCES
    conversation.cc
    dialect.cc
    dialects/deepseek.cc
    dialects/glm.cc
    dialects/granite.cc
    dialects/harmony.cc
    dialects/kimi.cc
    dialects/llama.cc
    dialects/mistral.cc
    dialects/phi.cc
    dialects/qwen.cc
    dialects/untaught.cc
    framed_call.cc
    json_call.cc
    marked_reply.cc
    reply_grammar.cc
    reply_parser.cc
    reply_syntax.cc
    tagged_call.cc
    tagged_grammar.cc
  PUBLIC weft_grammar weft_proto absl::strings
  PRIVATE PkgConfig::xxhash)
# Each batch pays again for the headers of Protobuf and JSON.
set_target_properties(weft_chat PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
