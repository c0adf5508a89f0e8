#include <xxhash.h>

#include "base/log.h"
#include "base/progress.h"
#include "base/stop.h"
#include "tools/weft/command.h"
#include "tools/weft/job_report.h"
#include "tools/weft/job_state.h"
#include "tools/weft/signals.h"
#include "tools/weft/target.h"

namespace weft {
namespace {

constexpr Duration kLookInterval = std::chrono::milliseconds(100);

class JobRunCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    files_.Declare(flags);
    files_.input.Declare(flags);
    ClusterFlags& cluster = target_.cluster_flags();
    cluster.serves = true;
    // Nobody is there to start a worker by hand.
    cluster.local_workers.restarts = true;
    cluster.coordinator.cluster.exit_after = std::chrono::minutes(2);
    target_.Declare(flags);
  }

  absl::Status Run() override {
    StopSignals signals({SIGINT, SIGTERM});
    WEFT_RETURN_IF_ERROR(target_.Check());
    WEFT_ASSIGN_OR_RETURN(const v1::Job checked, files_.Check());
    if (!target_.remote())
      WEFT_RETURN_IF_ERROR(files_.PrepareState(checked, target_.cluster_flags()));
    WEFT_ASSIGN_OR_RETURN(client_, target_.Start());
    WEFT_ASSIGN_OR_RETURN(job_, FindOrSubmit(checked));
    WEFT_ASSIGN_OR_RETURN(JobOutput output, JobOutput::Open(files_.output));

    absl::Status status = Follow(output, signals.Arm());
    if (LocalCluster* cluster = target_.cluster()) {
      cluster->Drain(signals.last() == SIGINT ? Duration() : target_.cluster_flags().drain_timeout,
                     signals.Arm());
    }
    // The job may have finished in that moment.
    const absl::Status written = Look(output);
    if (written.ok() && job_.state() != v1::Job::STATE_RUNNING) return Conclude(output);
    status.Update(written);
    const absl::Status error =
        Unavailable("{}. {} of {} results are stored: run the same command to go on",
                    Message(status), job_.succeeded() + job_.failed(), job_.requests());
    const bool may_pass =
        absl::IsCancelled(status) ||
        (absl::IsUnavailable(status) && (target_.remote() || target_.cluster()->has_served()));
    return may_pass ? WithDetail(error, Detail::kReason, kTryAgain) : error;
  }

 private:
  // On a shared server, a job is known by all that its results depend on.
  absl::StatusOr<std::string> IdFor(const v1::Job& checked) const {
    if (!target_.remote()) return JobRunFiles::kId;
    WEFT_ASSIGN_OR_RETURN(const v1::Model model, client_->GetModel());
    const v1::JobSettings& settings = checked.settings();
    const std::string all =
        fmt::format("{} {} {} {} {} {} {}", checked.input_digest(), model.fingerprint(),
                    model.settings(), static_cast<int>(settings.format()), settings.raw(),
                    settings.defaults(), settings.system());
    return fmt::format("run-{:016x}", XXH3_64bits(all.data(), all.size()));
  }

  absl::StatusOr<v1::Job> FindOrSubmit(const v1::Job& checked) const {
    WEFT_ASSIGN_OR_RETURN(const std::string id, IdFor(checked));
    absl::StatusOr<v1::Job> earlier = client_->GetJob(id);
    if (!absl::IsNotFound(earlier.status())) WEFT_RETURN_IF_ERROR(earlier.status());
    if (target_.remote() && !files_.restart) {
      WEFT_RETURN_IF_ERROR(files_.CheckOutputIsOwn(earlier.ok() ? &*earlier : nullptr));
    }
    if (earlier.ok() && !files_.restart) {
      LogInfo("found an earlier run, {}", FormatJob(*earlier));
      return earlier;
    }
    if (earlier.ok()) WEFT_RETURN_IF_ERROR(client_->DeleteJob(id));
    return files_.input.Submit(*client_, id);
  }

  absl::Status Look(JobOutput& output) {
    WEFT_ASSIGN_OR_RETURN(job_, client_->GetJob(job_.id()));
    return output.CatchUp(*client_, job_);
  }

  bool IsServing() const {
    const absl::StatusOr<v1::ClusterStatus> status = client_->GetStatus();
    return status.ok() && status->state() == v1::ClusterStatus::STATE_SERVING;
  }

  // Until the job ends, or else it says what is in the way.
  absl::Status Follow(JobOutput& output, const std::stop_token& stop) {
    LocalCluster* const cluster = target_.cluster();
    const Duration patience = *target_.cluster_flags().coordinator.cluster.exit_after;
    std::optional<Progress> progress;
    Time unhindered = Clock::now();
    std::string shown;
    WEFT_RETURN_IF_ERROR(output.CatchUp(*client_, job_));
    while (job_.state() == v1::Job::STATE_RUNNING) {
      if (!SleepUnlessStopped(kLookInterval, stop)) return Cancelled("it was told to stop");
      if (cluster != nullptr) WEFT_RETURN_IF_ERROR(cluster->Poll());
      WEFT_RETURN_IF_ERROR(Look(output));
      if (job_.store_failed()) return DataLoss("{}", job_.obstacle());
      // A cluster that is not serving decides for itself when to give up.
      if (job_.obstacle().empty() || !IsServing()) unhindered = Clock::now();
      if (Clock::now() > unhindered + patience) return Unavailable("{}", job_.obstacle());
      if (cluster == nullptr && std::exchange(shown, job_.obstacle()) != job_.obstacle() &&
          !shown.empty()) {
        LogWarning("waiting: {}", shown);
      }
      if (CurrentLogLevel() > LogLevel::kInfo || (cluster != nullptr && !cluster->has_served()))
        continue;
      if (!progress) progress.emplace("requests", job_.requests(), Progress::Unit::kRequests);
      progress->Update(static_cast<int64_t>(job_.succeeded() + job_.failed()));
    }
    return absl::OkStatus();
  }

  absl::Status Conclude(JobOutput& output) const {
    WEFT_RETURN_IF_ERROR(output.Sync());
    if (job_.state() != v1::Job::STATE_COMPLETED || output.rows() != job_.requests()) {
      return Cancelled(
          "the job was cancelled, and {} has {} of {}; --restart begins it "
          "again",
          files_.output, output.rows(), job_.requests());
    }
    if (job_.succeeded() == 0)
      return InvalidArgument("every request failed: {} has the errors", files_.output);
    WriteLog(job_.failed() > 0 ? LogLevel::kWarning : LogLevel::kInfo, FormatJob(job_));
    return absl::OkStatus();
  }

  JobRunFiles files_;
  Target target_;
  const Client* client_ = nullptr;
  v1::Job job_;
};

}  // namespace

std::unique_ptr<Command> MakeJobRunCommand() { return std::make_unique<JobRunCommand>(); }

}  // namespace weft
