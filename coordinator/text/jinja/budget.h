// What keeps a template, which comes from a model file, and a request from taking the server.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "coordinator/text/marked_text.h"

namespace weft::jinja {

struct Limits {
  int syntax_depth = 200;  // Of blocks and expressions in the source.
  int call_depth = 1000;   // Of blocks and expressions being run, through all macro calls.
  int value_depth = 100;   // Of lists and dictionaries, from JSON or built by the template.
  int64_t steps = 20'000'000;
  int64_t memory_bytes = 256 << 20;  // Held at one time.
  int64_t text_bytes = 32 << 20;     // Of the output, and of any other string.
};

// What one rendering has used. It must outlive that rendering's values.
class Budget {
 public:
  explicit Budget(const Limits& limits) : limits_(limits) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  const Limits& limits() const { return limits_; }

  // A step is a statement, an expression, an item visited, or kBytesPerStep read or written.
  void Step(size_t count = 1);
  void StepOverBytes(size_t bytes) { Step(1 + bytes / kBytesPerStep); }

 private:
  friend class Reservation;
  static constexpr size_t kBytesPerStep = 32;

  Limits limits_;
  int64_t steps_ = 0;
  int64_t memory_bytes_ = 0;
};

// Memory that counts against a budget while this lives.
class Reservation {
 public:
  explicit Reservation(Budget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.memory_bytes_ -= bytes_; }

  Budget& budget() const { return budget_; }
  void Grow(size_t bytes);

 private:
  Budget& budget_;
  int64_t bytes_ = 0;
};

// Counts one level of recursion while it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit, std::string_view what);
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

void CheckDepth(int depth, int limit, std::string_view what);

// Builds a text within a budget. Whatever can make much text from little must use one.
class TextBuilder {
 public:
  explicit TextBuilder(Budget& budget) : reservation_(budget) {}

  Budget& budget() const { return reservation_.budget(); }
  void Append(std::string_view text, bool trusted = false);
  void Append(const MarkedText& text, size_t offset = 0, size_t length = std::string_view::npos);
  MarkedText Take() { return std::move(text_); }

 private:
  void Reserve(size_t bytes);

  Reservation reservation_;
  MarkedText text_;
};

}  // namespace weft::jinja
