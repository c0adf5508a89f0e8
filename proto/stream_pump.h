#pragma once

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
  void Send(Outgoing message) { outbox_.Push(std::move(message)); }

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
    std::thread writer([&] {
      for (auto message = outbox_.Pop(); message.ok() && stream.Write(*message);) {
        message = outbox_.Pop();
      }
    });
    for (Incoming message; stream.Read(&message);) deliver(std::move(message));
    outbox_.Close(absl::CancelledError());
    writer.join();
  }

 private:
  void SetCanceller(std::function<void()> cancel_call) {
    const std::lock_guard lock(mutex_);
    cancel_call_ = std::move(cancel_call);
    if (cancelled_ && cancel_call_) cancel_call_();
  }

  Mailbox<Outgoing> outbox_;
  std::mutex mutex_;
  std::function<void()> cancel_call_;
  bool cancelled_ = false;
};

}  // namespace weft
