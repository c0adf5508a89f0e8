weft_library(weft_client SOURCES client.cc PUBLIC weft_proto PRIVATE weft_rpc)
