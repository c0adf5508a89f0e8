// `codec_filter decode|encode TYPE` converts standard input between a tensor type and raw f32, so
// that conformance tests can compare the codecs with others.

#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "kernels/quant/codec.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const weft::TensorType type = weft::TensorTypeFromName(argv[2]).value();
  const weft::TensorTypeInfo& info = weft::Describe(type);
  const std::string input(std::istreambuf_iterator<char>(std::cin), {});
  if (std::string_view(argv[1]) == "decode") {
    std::vector<float> values(input.size() / info.block_bytes * info.block_size);
    weft::DecodeRow(type, reinterpret_cast<const std::byte*>(input.data()), values);
    std::cout.write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * 4);
  } else {
    std::vector<float> values(input.size() / sizeof(float));
    input.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(float));
    std::string blocks(weft::RowBytes(type, std::ssize(values)), '\0');
    weft::EncodeRow(type, values, reinterpret_cast<std::byte*>(blocks.data()));
    std::cout << blocks;
  }
}
