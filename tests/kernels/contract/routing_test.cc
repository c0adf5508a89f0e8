#include <set>

#include "tests/kernels/contract/rig.h"
#include "tests/kernels/expert_inputs.h"

namespace weft::testing::contract::routing {
namespace {

struct Router {
  int experts;
  RoutingRule rule;
  bool biased = false;
};

// DeepSeek-V3's, GLM-4.5's and Qwen3-Next's, and then other mixes of their parts.
constexpr Router kRouters[] = {
    {256, {8, true, true, nullptr, 8, 4, 2.5F}, true},
    {160, {8, true, true}, true},
    {512, {10, true}},
    {64, {.used = 6, .scale = 16}},
    {512, {10, false, false, nullptr, 64, 3, 0.7F}, true},
    {12, {4, true, false, nullptr, 6, 2}},
    {50, {40, true, true, nullptr, 2, 2}},
    {7, {2, false, true}},
};

struct Routed {
  std::vector<int32_t> experts;
  Guarded weights;
  std::vector<uint32_t> counts;
};

Routed RouteOn(const MakeBackend& make, ConstMatrix logits, RoutingRule rule, const Guarded& biases,
               bool biased) {
  Rig rig(make, {.rows = 1, .input_columns = 32});
  if (biased) rule.biases = rig.Place(biases.view()).data;
  const Matrix weights = rig.Spoilt(logits.rows, rule.used);
  const Routes routes = {rig.Place(std::vector<int32_t>(logits.rows * rule.used)), weights.data,
                         logits.rows, rule.used};
  uint32_t* counts = rig.Place(std::vector<uint32_t>(logits.columns));
  rig->Route(rig.Place(logits), rule, routes, counts);
  return {rig.Read(routes.experts, routes.choices()), rig.Read(weights),
          rig.Read(counts, logits.columns)};
}

// The indices of the `count` greatest.
std::vector<int32_t> Greatest(const std::vector<double>& values, int count) {
  std::vector<int32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return values[a] > values[b]; });
  return {order.begin(), order.begin() + count};
}

// In doubles, with the library's exponential.
void ExpectRoute(const Router& router, const float* logits, const float* biases,
                 const int32_t* experts, const float* weights) {
  const RoutingRule& rule = router.rule;
  double total = 0;
  for (int i = 0; i < router.experts; ++i) total += std::exp(double{logits[i]});
  const auto affinity = [&](int i) {
    const double term = std::exp(double{logits[i]});
    return term / (rule.sigmoid ? term + 1 : total);
  };
  const int size = router.experts / rule.groups;
  std::vector<double> merits(router.experts);
  for (int i = 0; i < router.experts; ++i)
    merits[i] = affinity(i) + (router.biased ? biases[i] : 0);
  std::vector<double> groups;
  for (auto first = merits.begin(); first != merits.end(); first += size) {
    const std::vector<int32_t> two = Greatest({first, first + size}, 2);
    groups.push_back(first[two[0]] + first[two[1]]);
  }
  const std::vector<int32_t> allowed = Greatest(groups, rule.used_groups);
  for (int i = 0; i < router.experts; ++i) {
    if (std::ranges::count(allowed, i / size) == 0) merits[i] = -INFINITY;
  }
  const std::vector<int32_t> chosen = Greatest(merits, rule.used);
  ASSERT_EQ(std::vector(experts, experts + rule.used), chosen);
  double sum = 0;
  for (const int32_t expert : chosen) sum += affinity(expert);
  // Each of the two affinities errs by under 64 roundoffs, and the sum by one for each term.
  for (int k = 0; k < rule.used; ++k) {
    const double weight = rule.scale * affinity(chosen[k]) / (rule.renormalize ? sum : 1);
    EXPECT_NEAR(weights[k], weight, (128 + rule.used) * kRoundoff * weight);
  }
}

TEST(ContractRoute, FollowsEachRule) {
  constexpr int kTokens = 5;
  Random random(1);
  for (const Router& router : kRouters) {
    SCOPED_TRACE(&router - kRouters);
    const Guarded logits(kTokens, router.experts, random);
    const Guarded biases(1, router.experts, random, router.rule.sigmoid ? 0.2F : 0.003F);
    const Routed routed =
        RouteOn(FirstVariant(), logits.view(), router.rule, biases, router.biased);
    for (int64_t token = 0; token < kTokens; ++token) {
      ExpectRoute(router, logits.Row(token), biases.Row(0),
                  &routed.experts[token * router.rule.used], routed.weights.Row(token));
    }
  }
}

TEST(ContractRoute, HasTheBitsOfTheReferenceForAwkwardLogits) {
  constexpr int kTokens = 14;
  Random random(2);
  for (const Router& router : kRouters) {
    SCOPED_TRACE(&router - kRouters);
    const std::vector<float> values = AwkwardLogits(kTokens, router.experts, random);
    const ConstMatrix logits = {values.data(), kTokens, router.experts};
    const Guarded biases(1, router.experts, random, 0.2F);
    const Routed expected =
        RouteOn(MakeReferenceBackend, logits, router.rule, biases, router.biased);
    for (const MakeBackend& make : UnderTest().variants) {
      const Routed actual = RouteOn(make, logits, router.rule, biases, router.biased);
      EXPECT_EQ(actual.experts, expected.experts);
      EXPECT_EQ(actual.counts, expected.counts);
      const int used = router.rule.used;
      for (int64_t token = 0; token < kTokens; ++token) {
        const auto chosen = std::span(actual.experts).subspan(token * used, used);
        EXPECT_EQ(std::set(chosen.begin(), chosen.end()).size(), used);
        const ConstMatrix weights = actual.weights.view().Rows(token, 1);
        if (CountFinite(logits.Rows(token, 1)) < router.experts) {
          EXPECT_LT(CountFinite(weights), used);
        } else {
          EXPECT_TRUE(SameBits(weights, expected.weights.view().Rows(token, 1)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing::contract::routing
