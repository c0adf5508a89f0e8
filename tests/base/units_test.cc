#include "base/units.h"

#include "tests/support/status.h"

namespace weft::testing::units {
namespace {

TEST(UnitsTest, RoundsUp) {
  EXPECT_EQ(DivideRoundingUp(0, 16), 0);
  EXPECT_EQ(DivideRoundingUp(17, 16), 2);
  EXPECT_EQ(RoundUp(16, 16), 16);
  EXPECT_EQ(RoundUp(5 * kGiB + 1, 16), 5 * kGiB + 16);
}

TEST(UnitsTest, FormatsBytes) {
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(3 * kGiB / 2), "1.50 GiB");
  EXPECT_EQ(FormatBytes(640 * kMiB), "640.0 MiB");
  EXPECT_EQ(FormatBytes(2048 * 1024 * kGiB), "2048.0 TiB");
}

TEST(UnitsTest, ParsesBytes) {
  EXPECT_EQ(Must(ParseBytes("4096")), 4096);
  EXPECT_EQ(Must(ParseBytes("8GiB")), 8 * kGiB);
  EXPECT_EQ(Must(ParseBytes("1.5 g")), 3 * kGiB / 2);
  EXPECT_EQ(Must(ParseBytes("2MB")), 2'000'000);
}

TEST(UnitsTest, RefusesWhatIsNoSize) {
  for (const std::string text : {"", "GiB", "0", "-1GiB", "8 pints", "8GiBs", "nan", "1e30"}) {
    EXPECT_ERROR(ParseBytes(text), '"' + text + '"');
  }
}

}  // namespace
}  // namespace weft::testing::units
