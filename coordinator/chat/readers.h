// What dialects read replies with. Readers take a byte at a time, as the model writes it, and take
// nothing back.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"

namespace weft {

// Owns any implementation of an interface, and copies it, as a beam does when it forks.
template <typename Interface>
class Copyable {
 public:
  template <std::derived_from<Interface> T>
  Copyable(T object)
      : object_(std::make_unique<T>(std::move(object))),
        copy_([](const Interface& original) -> std::unique_ptr<Interface> {
          return std::make_unique<T>(static_cast<const T&>(original));
        }) {}
  Copyable(const Copyable& other) : object_(other.copy_(*other.object_)), copy_(other.copy_) {}
  Copyable(Copyable&&) noexcept = default;
  Copyable& operator=(const Copyable& other) { return *this = Copyable(other); }
  Copyable& operator=(Copyable&&) noexcept = default;

  Interface* operator->() { return object_.get(); }

 private:
  std::unique_ptr<Interface> object_;
  std::unique_ptr<Interface> (*copy_)(const Interface&);
};

struct CallSoFar {
  std::optional<std::string> name;  // Set once it is certain that this is a call.
  std::string arguments;  // JSON. Readers only append to it, so it may be emptied at any time.
};

// With kDone the byte is the call's last. With kEndedBefore it is no part of the call, which is one
// only if it has a name.
enum class CallProgress { kMore, kDone, kEndedBefore };

// Reads one call.
class CallReader {
 public:
  virtual ~CallReader() = default;
  virtual CallProgress Push(char byte, CallSoFar& call) = 0;
  // Passes on what it holds of a call that was cut short.
  virtual void Finish(CallSoFar& /*call*/) {}
};

// Readers only append to its texts, so they may be emptied at any time.
struct ReplySoFar {
  std::string reasoning;
  std::string text;
  std::vector<CallSoFar> calls;  // Each has its name.
  bool is_in_call = false;
};

// Reads a whole reply.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;
  virtual void Push(char byte, ReplySoFar& reply) = 0;
  virtual void Finish(ReplySoFar& reply) = 0;
};

// Whether a tool's name may have it.
inline bool IsNameByte(char byte) {
  constexpr std::string_view kSigns = "_-.:/";
  return absl::ascii_isalnum(byte) || kSigns.find(byte) != std::string_view::npos;
}

// Follows the strings and brackets of JSON, without checking it.
class JsonScanner {
 public:
  // Returns whether `byte` closes the outermost bracket.
  bool Push(char byte) {
    if (in_string_) {
      in_string_ = byte != '"' || escaped_;
      escaped_ = byte == '\\' && !escaped_;
      return false;
    }
    in_string_ = byte == '"';
    if (byte == '{' || byte == '[') ++depth_;
    return (byte == '}' || byte == ']') && --depth_ == 0;
  }

  int depth() const { return depth_; }
  bool in_string() const { return in_string_; }

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

}  // namespace weft
