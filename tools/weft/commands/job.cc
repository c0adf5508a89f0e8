// The subcommands of `weft job` that are each a call to a server.

#include <filesystem>

#include "base/log.h"
#include "base/progress.h"
#include "coordinator/text/utf8.h"
#include "proto/json.h"
#include "tools/weft/command.h"
#include "tools/weft/job_files.h"
#include "tools/weft/job_report.h"
#include "tools/weft/security_flags.h"

namespace weft {
namespace {

class JobCommand : public Command {
 public:
  void Declare(Flags& flags) final {
    flags.Parsed("--server", "HOST:PORT", server_, Address::Parse,
                 "Default: " + server_.ToString());
    DeclareOwn(flags);
    security_.DeclareForClient(flags);
  }

  absl::Status Run() final {
    WEFT_RETURN_IF_ERROR(Annotate(CheckUtf8(id_), "the id"));
    WEFT_ASSIGN_OR_RETURN(const ClientCredentials credentials, security_.ForClient());
    return RunWith(Client(server_, credentials));
  }

 protected:
  virtual void DeclareOwn(Flags& flags) {
    flags.Text("JOB", "ID", id_, "As `weft job submit` or `weft job list` printed it").required =
        true;
  }
  virtual absl::Status RunWith(const Client& client) = 0;

  // Now, or once it has ended.
  absl::StatusOr<v1::Job> Get(const Client& client, bool waits) const {
    if (!waits) return client.GetJob(id_, briefly_);
    v1::Job last;
    std::optional<Progress> progress;
    WEFT_RETURN_IF_ERROR(client.WatchJob(id_, [&](const v1::Job& job) {
      if (!job.obstacle().empty() && job.obstacle() != last.obstacle())
        LogWarning("waiting: {}", job.obstacle());
      last = job;
      if (CurrentLogLevel() > LogLevel::kInfo) return;
      if (!progress) progress.emplace("requests", job.requests(), Progress::Unit::kRequests);
      progress->Update(static_cast<int64_t>(job.succeeded() + job.failed()));
    }));
    return last;
  }

  const CallOptions briefly_ = {.timeout = std::chrono::minutes(1)};
  std::string id_;

 private:
  Address server_ = kDefaultServer;
  SecurityFlags security_;
};

class JobSubmitCommand final : public JobCommand {
  void DeclareOwn(Flags& flags) override {
    flags.Path("IN", "FILE", input_.path, "As for `weft job run`; - reads standard input")
        .required = true;
    flags.Text("--id", "ID", id_, "For the job (default: a random one)");
    input_.Declare(flags);
  }

  absl::Status RunWith(const Client& client) override {
    std::error_code ignored;
    if (input_.path != "-" && std::filesystem::is_regular_file(input_.path, ignored)) {
      WEFT_RETURN_IF_ERROR(input_.Check().status());
    }
    WEFT_ASSIGN_OR_RETURN(const v1::Job job, input_.Submit(client, id_));
    Print(job.id() + "\n");
    return absl::OkStatus();
  }

  JobInput input_;
};

class JobListCommand final : public JobCommand {
  void DeclareOwn(Flags& flags) override {
    flags.Switch("--running", only_running_, "Only those that have not ended");
    flags.Switch("--json", json_, "Print every field, as JSON");
  }

  absl::Status RunWith(const Client& client) override {
    v1::JobList all;
    v1::ListJobsRequest request;
    for (bool has_more = true; has_more;) {
      WEFT_ASSIGN_OR_RETURN(const v1::JobList page, client.ListJobs(request, briefly_));
      for (const v1::Job& job : page.jobs()) {
        if (!only_running_ || job.state() == v1::Job::STATE_RUNNING) *all.add_jobs() = job;
        request.set_after(job.id());
      }
      has_more = page.has_more();
    }
    if (json_ || !all.jobs().empty()) Print(json_ ? FormatJson(all) : FormatJobTable(all));
    return absl::OkStatus();
  }

  bool only_running_ = false;
  bool json_ = false;
};

class JobStatusCommand final : public JobCommand {
  void DeclareOwn(Flags& flags) override {
    JobCommand::DeclareOwn(flags);
    flags.Switch("--wait", waits_, "Until it has ended");
    flags.Switch("--json", json_, "Print every field, as JSON");
  }

  absl::Status RunWith(const Client& client) override {
    WEFT_ASSIGN_OR_RETURN(const v1::Job job, Get(client, waits_));
    Print(json_ ? FormatJson(job) : FormatJob(job) + "\n");
    if (!waits_ || job.state() == v1::Job::STATE_COMPLETED) return absl::OkStatus();
    return FailedPrecondition("the job ended without completing");
  }

  bool waits_ = false;
  bool json_ = false;
};

class JobResultsCommand final : public JobCommand {
  void DeclareOwn(Flags& flags) override {
    JobCommand::DeclareOwn(flags);
    flags.Path("-o,--output", "FILE", output_, "Default: standard output");
    flags.Switch("--wait", waits_, "Until it has ended, in place of writing what there is");
  }

  absl::Status RunWith(const Client& client) override {
    WEFT_ASSIGN_OR_RETURN(const v1::Job job, Get(client, waits_));
    if (!job.problems().empty()) return FailedPrecondition("the job {}", FormatJob(job));
    WEFT_ASSIGN_OR_RETURN(JobOutput output, JobOutput::Open(output_));
    WEFT_RETURN_IF_ERROR(output.CatchUp(client, job, /*may_skip=*/true));
    WEFT_RETURN_IF_ERROR(output.Sync());
    if (output.rows() >= job.requests()) return absl::OkStatus();
    const absl::Status shortfall = FailedPrecondition(
        "these are the results of only {} of its {} requests", output.rows(), job.requests());
    if (waits_) return shortfall;
    LogWarning("{}", Message(shortfall));
    return absl::OkStatus();
  }

  std::string output_ = "-";
  bool waits_ = false;
};

class JobCancelCommand final : public JobCommand {
  absl::Status RunWith(const Client& client) override {
    WEFT_ASSIGN_OR_RETURN(const v1::Job job, client.CancelJob(id_, briefly_));
    Print(FormatJob(job) + "\n");
    return absl::OkStatus();
  }
};

class JobDeleteCommand final : public JobCommand {
  absl::Status RunWith(const Client& client) override { return client.DeleteJob(id_, briefly_); }
};

}  // namespace

std::unique_ptr<Command> MakeJobCancelCommand() { return std::make_unique<JobCancelCommand>(); }
std::unique_ptr<Command> MakeJobDeleteCommand() { return std::make_unique<JobDeleteCommand>(); }
std::unique_ptr<Command> MakeJobListCommand() { return std::make_unique<JobListCommand>(); }
std::unique_ptr<Command> MakeJobResultsCommand() { return std::make_unique<JobResultsCommand>(); }
std::unique_ptr<Command> MakeJobStatusCommand() { return std::make_unique<JobStatusCommand>(); }
std::unique_ptr<Command> MakeJobSubmitCommand() { return std::make_unique<JobSubmitCommand>(); }

}  // namespace weft
