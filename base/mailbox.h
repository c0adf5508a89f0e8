#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/status.h"

namespace weft {

// A deadline for not waiting at all. One that has only just passed may still cost a timer's slack.
inline constexpr Time kAtOnce = {};

// A queue between threads whose senders never block. Thread-safe.
template <typename T>
class Mailbox {
 public:
  // Does nothing once the mailbox is closed.
  void Push(T item) {
    const std::lock_guard lock(mutex_);
    if (!reason_.ok()) return;
    items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // The first reason given, which is not OK, stands. Items pushed before can still be taken.
  void Close(absl::Status reason) {
    const std::lock_guard lock(mutex_);
    reason_.Update(std::move(reason));
    changed_.notify_all();
  }

  // Why it was closed, or OK.
  absl::Status status() const {
    const std::lock_guard lock(mutex_);
    return reason_;
  }

  // The next item; nothing if the deadline passes first; or, after the last, why it was closed.
  absl::StatusOr<std::optional<T>> Pop(Time deadline) {
    std::unique_lock lock(mutex_);
    const auto has_news = [&] { return HasNews(); };
    // With glibc before 2.30, a wait until Time::max() overflows and spins.
    if (deadline == Time::max()) changed_.wait(lock, has_news);
    if (!changed_.wait_until(lock, deadline, has_news)) return std::nullopt;
    if (items_.empty()) return reason_;
    return std::optional(TakeFirst());
  }

  // For a thread whose whole job is this mailbox: waits for an item or the close.
  absl::StatusOr<T> Pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return HasNews(); });
    if (items_.empty()) return reason_;
    return TakeFirst();
  }

 private:
  bool HasNews() const { return !items_.empty() || !reason_.ok(); }

  T TakeFirst() {
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  absl::Status reason_;
};

}  // namespace weft
