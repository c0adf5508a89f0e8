weft_test(models_test
  SOURCES models_test.cc
  LIBRARIES weft_models weft_quant)
