// Downloads are tested against a stand-in hub in tests/conformance/test_hub.py.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "model/hub/http.h"
#include "model/hub/reference.h"
#include "model/hub/selection.h"
#include "tests/support/status.h"

namespace weft::hub::hub_test {

using testing::Must;

// The chosen paths, each followed by a space.
absl::StatusOr<std::string> Select(const std::vector<std::string>& paths, std::string_view quant) {
  std::vector<RemoteFile> files;
  for (const std::string& path : paths) files.push_back({path});
  WEFT_ASSIGN_OR_RETURN(const std::vector<RemoteFile> chosen, SelectGguf(files, quant));
  std::string text;
  for (const RemoteFile& file : chosen) text += file.path + " ";
  return text;
}

TEST(HubReference, ParsesOnlyNamesThatStayInsideTheCache) {
  const Reference reference = Must(Reference::Parse("hf:Qwen/Qwen2.5-7B_x:q4_k_m"));
  EXPECT_EQ(reference.repository, "Qwen/Qwen2.5-7B_x");
  EXPECT_EQ(reference.quant, "q4_k_m");
  for (const char* text : {"hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/..",
                           "hf:a/b?c", "hf:a/b c", "hf:a/b:", "a/b"}) {
    EXPECT_ERROR(Reference::Parse(text), "hf:OWNER/REPO") << text;
  }
}

TEST(HubSelection, MatchesWholeTagsInAnyCase) {
  const std::vector<std::string> paths = {"README.md",         "m-Q4_0_4_4.gguf", "m.q4_0.gguf",
                                          "m-IQ4_XS.gguf",     "m_Q4_K_M.gguf",   "m-BF16.gguf",
                                          "m-UD-Q4_K_XL.gguf", "m-fp16.gguf",     "mmproj-F32.gguf",
                                          "m.imatrix.gguf",    "Q6_K/m.gguf"};
  EXPECT_EQ(Must(Select(paths, "Q4_0")), "m.q4_0.gguf ");
  EXPECT_EQ(Must(Select(paths, "f16")), "m-fp16.gguf ");
  EXPECT_EQ(Must(Select(paths, "ud-q4_k_xl")), "m-UD-Q4_K_XL.gguf ");
  EXPECT_EQ(Must(Select(paths, "q6_k")), "Q6_K/m.gguf ");
  EXPECT_EQ(Must(Select(paths, "")), "m_Q4_K_M.gguf ");
  EXPECT_ERROR(Select(paths, "Q4_K"),
               "are Q6_K, BF16, IQ4_XS, Q4_0_4_4, UD-Q4_K_XL, F16, Q4_0, Q4_K_M");
  EXPECT_ERROR(Select(paths, "F32"), "no GGUF model is F32");
}

TEST(HubSelection, NeverGuessesBetweenModels) {
  EXPECT_EQ(Must(Select({"model.safetensors", "mmproj.gguf"}, "Q4_0")), "");
  EXPECT_EQ(Must(Select({"only.gguf"}, "")), "only.gguf ");
  EXPECT_ERROR(Select({"a.gguf", "b.gguf"}, ""), "choose from a, b");
  EXPECT_ERROR(Select({"1b-Q8_0.gguf", "3b-Q8_0.gguf"}, ""), "are 1b-Q8_0, 3b-Q8_0");
  EXPECT_EQ(Must(Select({"1b-Q8_0.gguf", "3b-Q8_0.gguf"}, "3b-Q8_0")), "3b-Q8_0.gguf ");
}

TEST(HubSelection, PassesOverDraftHeads) {
  EXPECT_EQ(Must(Select({"eagle3-m-Q8_0.gguf", "eagle3-m-BF16.gguf", "m-MXFP4.gguf"}, "")),
            "m-MXFP4.gguf ");
  const std::vector<std::string> paths = {"x/mtp-m-Q4_0.gguf", "DFlash-m-Q4_0.gguf",
                                          "dspark-m-Q4_0.gguf", "m-MTP-Q4_0.gguf"};
  EXPECT_EQ(Must(Select(paths, "Q4_0")), "m-MTP-Q4_0.gguf ");
}

TEST(HubSelection, PrefersAnyUsualTagOfFourBits) {
  EXPECT_EQ(Must(Select({"m-Q8_0.gguf", "m-MXFP4.gguf"}, "")), "m-MXFP4.gguf ");
  EXPECT_EQ(Must(Select({"m-IQ2_M.gguf", "m-IQ4_XS.gguf"}, "")), "m-IQ4_XS.gguf ");
  EXPECT_EQ(Must(Select({"m-BF16.gguf", "m-UD-Q4_K_XL.gguf"}, "")), "m-UD-Q4_K_XL.gguf ");
}

TEST(HubSelection, TakesAllShardsOrTheWholeFile) {
  const std::string first = "x/m-Q8_0-00001-of-00002.gguf";
  const std::string second = "x/m-Q8_0-00002-of-00002.gguf";
  EXPECT_EQ(Must(Select({second, first}, "Q8_0")), first + " " + second + " ");
  EXPECT_EQ(Must(Select({second, "x/m-Q8_0.gguf", first}, "Q8_0")), "x/m-Q8_0.gguf ");
  EXPECT_ERROR(Select({first}, "Q8_0"), second + " is missing");
}

TEST(HubHttp, GivesUpOnAServerThatNeverAnswers) {
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(listener, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(listen(listener, 16), 0);
  ASSERT_EQ(getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size), 0);

  const Server server{.endpoint = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port)),
                      .stall_limit = absl::Seconds(1),
                      .attempts = 1};
  EXPECT_ERROR(Get(server, "/file", 0, [](int64_t, std::string_view) { return absl::OkStatus(); }),
               "too slow");
  close(listener);
}

}  // namespace weft::hub::hub_test
