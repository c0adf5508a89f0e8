// Which slot a choice of expert takes.
#pragma once

#include "kernels/cuda/device/primitives.h"
#include "kernels/cuda/matmul/kernels.h"

namespace weft::cuda::matmul {

// Its place in the stack, or -1.
WEFT_DEVICE int HeldExpert(const Choices& choices, int choice) {
  const uint32_t expert = static_cast<uint32_t>(choices.ids[choice]) - choices.first_expert;
  return expert < static_cast<uint32_t>(choices.experts) ? static_cast<int>(expert) : -1;
}

// Sorts one of at most kMostUnsortedChoices, with no word from the blocks that have the others, and
// returns its slot or -1. There is an octet for each choice, and the first choice of an expert, the
// ninth and so on lend theirs to the seven after them.
WEFT_DEVICE int SortAlone(const Choices& choices, const Buckets& buckets, int choice) {
  const int expert = HeldExpert(choices, choice);
  const bool alike = expert >= 0 && Lane() < choices.count && HeldExpert(choices, Lane()) == expert;
  const uint32_t peers = Ballot(alike);
  const auto place_of = [&](int lane) { return CountOnes(peers & ((1U << lane) - 1)); };
  const int place = place_of(choice);
  const int lender = CountOnes(Ballot(alike && place_of(Lane()) == place - place % kOctet) - 1);
  const int slot = expert >= 0 ? lender * kOctet + place % kOctet : -1;
  if (ThreadIndex() == 0) {
    buckets.groups[choice] = {expert, lender == choice ? Min(CountOnes(peers) - place, kOctet) : 0};
    if (slot >= 0) buckets.choice_of_slot[slot] = choice;
  }
  return slot;
}

// The same for row `choice` of `choices`, which are each token's heads. A head's groups are its
// own.
WEFT_DEVICE int SortHead(int heads, int choices, int group_tokens, const Buckets& buckets,
                         int choice) {
  const int tokens = choices / heads;
  const int token = choice / heads;
  const int head = choice % heads;
  const int slot = head * ((tokens + group_tokens - 1) & -group_tokens) + token;
  if (ThreadIndex() == 0) {
    buckets.choice_of_slot[slot] = choice;
    if (token % group_tokens == 0) {
      buckets.groups[slot / group_tokens] = {head, Min(tokens - token, group_tokens)};
    }
  }
  return slot;
}

}  // namespace weft::cuda::matmul
