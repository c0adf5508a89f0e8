#include "coordinator/grammar/constraint.h"

#include <utility>

#include "base/status.h"
#include "base/units.h"

namespace weft::grammar {
namespace {

constexpr int64_t kWorkForAToken = 1 << 24;
constexpr int64_t kBytesWorthKeeping = 8 * kMiB;

}  // namespace

Constraint::Constraint(Grammar grammar, Rule root, Tokens tokens, int choices)
    : automaton_(std::move(grammar), root),
      tokens_(std::move(tokens)),
      markers_(tokens_.markers),
      positions_(choices, automaton_.start()) {}

absl::StatusOr<Constraint::Mask> Constraint::After(int choice, std::string_view bytes) {
  if (automaton_.bytes() + std::ssize(masks_) * tokens_.vocabulary / 8 > kBytesWorthKeeping) {
    automaton_.Forget(positions_);
    masks_.clear();
  }
  automaton_.AllowWork(kWorkForAToken);
  Automaton::State state = automaton_.StateAt(positions_[choice]);
  for (const char byte : bytes) state = automaton_.Next(state, byte);

  Mask& mask = masks_[state];
  if (!mask && automaton_.MayGoOn(state)) mask = std::make_shared<std::string>(MaskAt(state));
  if (automaton_.exhausted()) {
    return InvalidArgument("the schema is too ambiguous: it has too many readings of one reply");
  }
  if (state == Automaton::kRejected) return Internal("a token was sampled against its mask");
  if (mask && mask->find_first_not_of('\0') == std::string::npos) {
    return InvalidArgument("the model has no token for the text that the schema asks for next");
  }
  positions_[choice] = automaton_.PlacesOf(state);
  return mask;
}

std::string Constraint::MaskAt(Automaton::State state) {
  std::string mask(DivideRoundingUp(tokens_.vocabulary, 8), '\0');
  tokens_.text->PermitAccepted(automaton_, state, mask);
  markers_.PermitAccepted(automaton_, state, mask);
  if (automaton_.MayEnd(state)) {
    for (const Token token : tokens_.ends) Permit(token, mask);
  }
  return mask;
}

}  // namespace weft::grammar
