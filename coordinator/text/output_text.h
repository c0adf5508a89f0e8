#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "coordinator/text/tokenizer.h"
#include "coordinator/text/utf8.h"

namespace weft {

// Turns one reply's tokens into text that is never taken back. The text depends only on the
// tokens' bytes, not on where the tokens divide them. It ends before the first stop string to be
// completed. Not thread-safe. A copy goes on independently; the tokenizer must outlive them all.
class OutputText {
 public:
  // Empty stop strings are ignored. `starts_text` is for a chat reply, as opposed to a
  // continuation: it drops the space that SentencePiece puts before a text.
  OutputText(const Tokenizer& tokenizer, std::vector<std::string> stops, bool starts_text);

  // Returns the text that is now safe to send: valid UTF-8, and never part of a stop string.
  std::string Push(Token token) { return PushPiece(tokenizer_->Piece(token)); }
  std::string PushPiece(std::string_view piece);

  // Whether a stop string has been completed. No more text comes after that.
  bool stopped() const { return stopped_; }

  // Returns what was held back. An incomplete character becomes U+FFFD.
  std::string Finish();

 private:
  // Knuth, Morris and Pratt's matcher, so that a long stop string costs no more than a short one.
  class StopMatcher {
   public:
    explicit StopMatcher(std::string stop);
    void Push(char byte) { matched_ = Advance(matched_, byte); }
    size_t matched() const { return matched_; }
    bool complete() const { return matched_ == stop_.size(); }

   private:
    size_t Advance(size_t matched, char byte) const;

    std::string stop_;
    std::vector<size_t> borders_;  // What still matches when the byte after i matched ones differs.
    size_t matched_ = 0;           // The longest end of the text that starts the stop string.
  };

  // Takes valid UTF-8, and returns the text that no stop string can claim any more.
  std::string MatchStops(std::string_view text);

  const Tokenizer* tokenizer_;
  std::vector<StopMatcher> stops_;
  bool drops_space_;
  bool stopped_ = false;
  std::string incomplete_;  // The start of a character.
  std::string held_;        // The start of a stop string; it precedes `incomplete_`.
};

}  // namespace weft
