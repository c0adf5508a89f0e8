add_subdirectory(text)

weft_test(chat_test SOURCES chat/dialects_test.cc LIBRARIES weft_chat)

weft_test(coordinator_test
  SOURCES cluster_test.cc engine_simulation_test.cc pipeline_test.cc
    scheduler_simulation_test.cc scheduler_test.cc
    speculation_test.cc survey_test.cc
  LIBRARIES weft_engine)

weft_test(placement_test
  SOURCES placement_experts_test.cc placement_manual_test.cc placement_search_test.cc
    placement_test.cc
  LIBRARIES weft_placement)
