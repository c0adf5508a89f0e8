#include "coordinator/api/http/transfers.h"

#include <optional>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/api/http/multipart.h"

namespace weft::http {
namespace {

class Reception : public std::enable_shared_from_this<Reception> {
 public:
  using Done = std::function<void(const absl::StatusOr<jobs::File>&)>;

  Reception(jobs::Store& store, TaskQueue& queue, FormReader form, Responder exchange, Done done)
      : store_(store),
        queue_(queue),
        form_(std::move(form)),
        exchange_(exchange),
        done_(std::move(done)) {}

  void AskForMore() {
    exchange_->ReadUpload([self = shared_from_this()](std::string bytes, bool is_last) {
      self->queue_.Post([self, bytes = std::move(bytes), is_last] { self->Take(bytes, is_last); });
    });
  }

 private:
  void Take(std::string_view bytes, bool is_last) {
    const absl::Status status = form_.Read(bytes, std::bind_front(&Reception::TakePart, this));
    if (!status.ok()) return done_(status);
    is_last ? done_(Finish()) : AskForMore();
  }

  absl::Status TakePart(const FormReader::Part& part, std::string_view bytes) {
    if (part.name == "purpose") {
      purpose_ = (purpose_ + std::string(bytes)).substr(0, 64);
      return absl::OkStatus();
    }
    if (part.name != "file") {
      return WithDetail(InvalidArgument("{:.80} is not supported", part.name), Detail::kField,
                        part.name);
    }
    if (!file_) {
      file_ = part;
      WEFT_ASSIGN_OR_RETURN(upload_, store_.BeginUpload());
    }
    return file_->index == part.index ? upload_->Append(bytes)
                                      : InvalidArgument("the form has two files");
  }

  absl::StatusOr<jobs::File> Finish() {
    WEFT_RETURN_IF_ERROR(form_.Finish());
    if (!file_) return WithDetail(InvalidArgument("file is required"), Detail::kField, "file");
    if (purpose_ != "batch") {
      return WithDetail(InvalidArgument(R"(purpose must be "batch", not "{}")", purpose_),
                        Detail::kField, "purpose");
    }
    WEFT_ASSIGN_OR_RETURN(jobs::File file, upload_->Finish(file_->filename));
    WEFT_RETURN_IF_ERROR(store_.AddFile(*upload_));
    return file;
  }

  jobs::Store& store_;
  TaskQueue& queue_;
  FormReader form_;
  const std::shared_ptr<Exchange> exchange_;
  const Done done_;
  std::string purpose_;
  std::optional<FormReader::Part> file_;
  std::unique_ptr<jobs::Store::Upload> upload_;
};

void SendRest(const std::shared_ptr<jobs::Source>& source, TaskQueue& queue, Responder exchange) {
  absl::StatusOr<std::string> bytes = (*source)();
  if (!bytes.ok()) {
    LogWarning("a download was cut off: {}", Message(bytes.status()));
    return exchange->Abort();
  }
  if (bytes->empty()) return exchange->EndStream();
  exchange->Send(*std::move(bytes));
  exchange->WhenWritten(
      [=, &queue] { queue.Post([=, &queue] { SendRest(source, queue, exchange); }); });
}

}  // namespace

void ReceiveFile(jobs::Store& store, TaskQueue& queue, const Request& request, Responder exchange,
                 std::function<void(const absl::StatusOr<jobs::File>&)> done) {
  absl::StatusOr<FormReader> form = FormReader::Create(request.content_type);
  if (!form.ok()) return done(form.status());
  std::make_shared<Reception>(store, queue, *std::move(form), exchange, std::move(done))
      ->AskForMore();
}

void SendFile(jobs::Source source, TaskQueue& queue, Responder exchange) {
  exchange->BeginStream({.type = "application/octet-stream"});
  SendRest(std::make_shared<jobs::Source>(std::move(source)), queue, exchange);
}

}  // namespace weft::http
