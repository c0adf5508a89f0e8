#include "coordinator/api/grpc_jobs.h"

#include <thread>

#include "coordinator/api/grpc_calls.h"
#include "coordinator/jobs/jobs.h"
#include "weft/v1/jobs.grpc.pb.h"

namespace weft {
namespace {

constexpr Duration kWatchInterval = std::chrono::milliseconds(100);
constexpr uint32_t kMostListedJobs = 1000;

absl::StatusOr<v1::Job> Receive(jobs::Jobs& jobs, const grpc::ServerContext& context,
                                grpc::ServerReader<v1::SubmitJobRequest>& reader) {
  v1::SubmitJobRequest message;
  if (!reader.Read(&message)) return InvalidArgument("the call has no message");
  jobs::Jobs::Submission submission = {message.id(), message.settings()};
  WEFT_RETURN_IF_ERROR(jobs.CheckNew(submission.id, submission.settings));
  WEFT_ASSIGN_OR_RETURN(const auto upload, jobs.store().BeginUpload());
  do {
    WEFT_RETURN_IF_ERROR(upload->Append(message.data()));
    if (!message.is_last()) continue;
    WEFT_ASSIGN_OR_RETURN(submission.input, upload->Finish(submission.settings.name()));
    submission.upload = upload.get();
    return jobs.Submit(std::move(submission), [&] { return context.IsCancelled(); });
  } while (reader.Read(&message));
  return InvalidArgument("the upload ended without a message that is_last");
}

class JobsService final : public v1::Jobs::StreamedService {
 public:
  explicit JobsService(const ApiContext& api) : access_(api.access), jobs_(api.jobs) {}

  grpc::Status SubmitJob(grpc::ServerContext* context,
                         grpc::ServerReader<v1::SubmitJobRequest>* reader, v1::Job* job) override {
    if (const absl::Status refusal = Admit(*context); !refusal.ok()) return ToGrpc(refusal);
    const absl::StatusOr<v1::Job> received = Receive(*jobs_, *context, *reader);
    if (received.ok()) *job = *received;
    return ToGrpc(received.status());
  }

  grpc::Status StreamedGetJob(grpc::ServerContext* context,
                              UnaryCall<v1::JobRequest, v1::Job>* call) override {
    return Answer(Admit(*context), *call,
                  [&](const auto& request) { return jobs_->Get(request.id()); });
  }

  grpc::Status StreamedWatchJob(grpc::ServerContext* context,
                                StreamingCall<v1::JobRequest, v1::Job>* call) override {
    return AnswerInParts(Admit(*context), *call, [&](const auto& request) -> absl::Status {
      for (std::string sent; !context->IsCancelled(); std::this_thread::sleep_for(kWatchInterval)) {
        WEFT_ASSIGN_OR_RETURN(const v1::Job job, jobs_->Get(request.id()));
        if (const std::string now = job.SerializeAsString(); std::exchange(sent, now) != now)
          call->Write(job);
        if (job.state() != v1::Job::STATE_RUNNING) return absl::OkStatus();
      }
      return Cancelled("the caller has gone");
    });
  }

  grpc::Status StreamedReadResults(
      grpc::ServerContext* context,
      StreamingCall<v1::ReadResultsRequest, v1::Results>* call) override {
    return AnswerInParts(Admit(*context), *call, [&](const auto& request) {
      return jobs_->ReadResults(request,
                                [&](const v1::Results& page) { return call->Write(page); });
    });
  }

  grpc::Status StreamedCancelJob(grpc::ServerContext* context,
                                 UnaryCall<v1::JobRequest, v1::Job>* call) override {
    return Answer(Admit(*context), *call,
                  [&](const auto& request) { return jobs_->Cancel(request.id()); });
  }

  grpc::Status StreamedListJobs(grpc::ServerContext* context,
                                UnaryCall<v1::ListJobsRequest, v1::JobList>* call) override {
    return Answer(Admit(*context), *call, [&](const auto& request) {
      const uint32_t limit = request.limit() == 0 ? kMostListedJobs : request.limit();
      return jobs_->List({request.after(), static_cast<int>(std::min(limit, kMostListedJobs))});
    });
  }

  grpc::Status StreamedDeleteJob(grpc::ServerContext* context,
                                 UnaryCall<v1::JobRequest, v1::DeleteJobResponse>* call) override {
    return Answer(Admit(*context), *call,
                  [&](const auto& request) -> absl::StatusOr<v1::DeleteJobResponse> {
                    WEFT_RETURN_IF_ERROR(jobs_->Delete(request.id()));
                    return v1::DeleteJobResponse();
                  });
  }

 private:
  absl::Status Admit(const grpc::ServerContext& context) const {
    WEFT_RETURN_IF_ERROR(access_.AdmitClient(CallerOf(context)));
    return jobs_ != nullptr ? absl::OkStatus() : jobs::NoJobs();
  }

  const Access& access_;
  jobs::Jobs* const jobs_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobsService(const ApiContext& api) {
  return std::make_unique<JobsService>(api);
}

}  // namespace weft
