weft_test(base_test
  SOURCES float16_test.cc host_test.cc thread_pool_test.cc units_test.cc
  LIBRARIES weft_base)
