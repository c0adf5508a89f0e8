#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/mailbox.h"

namespace weft {

// Drives one end of a two-way gRPC stream, so that no sender ever blocks on a slow or frozen peer.
// Thread-safe. Messages may be sent before Run, and wait for it.
template <typename Outgoing, typename Incoming>
class StreamPump {
 public:
  void Send(Outgoing message) {
    ++unwritten_;
    outbox_.Push(std::move(message));
  }

  // Writes on this thread if nothing is queued, which saves waking another. It is for small
  // messages from a thread that may block until Cancel, as it would if the peer stopped reading.
  void SendUrgently(Outgoing message) {
    const std::unique_lock lock(write_mutex_, std::try_to_lock);
    if (lock && write_ && unwritten_ == 0) return write_(message);
    Send(std::move(message));
  }

  // Cancels the call, now or as soon as there is one. Unsent messages are dropped.
  void Cancel() {
    const std::lock_guard lock(mutex_);
    cancelled_ = true;
    if (cancel_call_) cancel_call_();
  }

  // Lets Cancel reach the call of this gRPC context for as long as the result lives. A client
  // attaches before it opens the stream, because connecting can hang too.
  template <typename Context>
  [[nodiscard]] auto Attach(Context& context) {
    SetCanceller([&context] { context.TryCancel(); });
    return absl::Cleanup([this] { SetCanceller(nullptr); });
  }

  // Hands each incoming message to `deliver`, on this thread, until the call ends. Call it once.
  template <typename Stream, typename Deliver>
  void Run(Stream& stream, Deliver deliver) {
    // A write fails only when the call is over, which the reader notices too.
    SetWriter([&stream](const Outgoing& message) { stream.Write(message); });
    std::thread writer([&] {
      for (auto message = outbox_.Pop(); message.ok(); message = outbox_.Pop()) {
        const std::lock_guard lock(write_mutex_);
        write_(*message);
        --unwritten_;
      }
    });
    for (Incoming message; stream.Read(&message);) deliver(std::move(message));
    outbox_.Close(absl::CancelledError());
    writer.join();
    SetWriter(nullptr);
  }

 private:
  void SetWriter(std::function<void(const Outgoing&)> write) {
    const std::lock_guard lock(write_mutex_);
    write_ = std::move(write);
  }

  void SetCanceller(std::function<void()> cancel_call) {
    const std::lock_guard lock(mutex_);
    cancel_call_ = std::move(cancel_call);
    if (cancelled_ && cancel_call_) cancel_call_();
  }

  Mailbox<Outgoing> outbox_;
  std::atomic<int64_t> unwritten_ = 0;
  std::mutex write_mutex_;
  std::function<void(const Outgoing&)> write_;

  std::mutex mutex_;
  std::function<void()> cancel_call_;
  bool cancelled_ = false;
};

}  // namespace weft
