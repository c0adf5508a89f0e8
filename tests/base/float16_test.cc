#include "base/float16.h"

#include <cmath>
#include <limits>

#include "gtest/gtest.h"

namespace weft::testing::float16 {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Between each two finite neighbours, the midpoint goes to the even one and all else to the nearer.
template <typename Half>
void ExpectRoundsToNearestEven(uint16_t infinity) {
  for (uint16_t low = 0; low + 1 < infinity; ++low) {
    const uint16_t high = low + 1;
    const float value = Half{low}.ToFloat();
    const float middle = value + (Half{high}.ToFloat() - value) / 2;
    ASSERT_EQ(Half::FromFloat(value).bits, low);
    ASSERT_EQ(Half::FromFloat(-value).bits, low | 0x8000);
    ASSERT_EQ(Half::FromFloat(std::nextafter(middle, 0.0F)).bits, low);
    ASSERT_EQ(Half::FromFloat(middle).bits, low % 2 == 0 ? low : high);
    ASSERT_EQ(Half::FromFloat(std::nextafter(middle, kInfinity)).bits, high);
  }
  EXPECT_EQ(Half::FromFloat(std::numeric_limits<float>::max()).bits, infinity);
  EXPECT_EQ(Half::FromFloat(-kInfinity).ToFloat(), -kInfinity);
  EXPECT_TRUE(std::isnan(Half::FromFloat(std::bit_cast<float>(0x7F800001)).ToFloat()));
}

TEST(Float16Test, RoundsToNearestEven) { ExpectRoundsToNearestEven<Float16>(0x7C00); }
TEST(BFloat16Test, RoundsToNearestEven) { ExpectRoundsToNearestEven<BFloat16>(0x7F80); }

TEST(Float16Test, HasTheStandardsRange) {
  EXPECT_EQ(Float16{0x0001}.ToFloat(), 0x1p-24F);
  EXPECT_EQ(Float16{0x3C00}.ToFloat(), 1);
  EXPECT_EQ(Float16::FromFloat(65519).ToFloat(), 65504);
  EXPECT_EQ(Float16::FromFloat(65520).ToFloat(), kInfinity);
}

}  // namespace
}  // namespace weft::testing::float16
