// The C++ client of Weft's gRPC API. proto/weft/v1 documents the messages.
//
//   weft::Client client({"127.0.0.1", 7070});
//   weft::v1::GenerateRequest request;
//   request.set_text("Once upon a time");
//   absl::Status status = client.GenerateStream(request, [](const auto& part) {
//     std::cout << part.choices(0).text();
//   });
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "base/clock.h"
#include "proto/address.h"
#include "proto/tls.h"
#include "weft/v1/cluster.pb.h"
#include "weft/v1/inference.pb.h"
#include "weft/v1/jobs.pb.h"

namespace weft {

// Either of these ends the call's work on the server too.
struct CallOptions {
  std::optional<Duration> timeout;
  std::stop_token stop;
};

struct ClientCredentials {
  Tls tls;  // A client needs only the authority.
  std::string api_key;
};

// It connects on first use. Thread-safe.
class Client {
 public:
  explicit Client(const Address& server, const ClientCredentials& credentials = {});
  ~Client();

  absl::StatusOr<v1::GenerateResponse> Generate(const v1::GenerateRequest& request,
                                                const CallOptions& options = {}) const;
  // Calls `on_part`, on this thread, with each part of the reply.
  absl::Status GenerateStream(const v1::GenerateRequest& request,
                              const std::function<void(const v1::GenerateResponse&)>& on_part,
                              const CallOptions& options = {}) const;
  absl::StatusOr<v1::TokenizeResponse> Tokenize(const v1::TokenizeRequest& request,
                                                const CallOptions& options = {}) const;
  absl::StatusOr<v1::Model> GetModel(const CallOptions& options = {}) const;
  absl::StatusOr<v1::ClusterStatus> GetStatus(const CallOptions& options = {}) const;
  absl::Status DrainWorker(const v1::DrainWorkerRequest& request,
                           const CallOptions& options = {}) const;

  // `first` has the settings. `read` gives the file's next bytes, and none at its end.
  absl::StatusOr<v1::Job> SubmitJob(v1::SubmitJobRequest first,
                                    const std::function<absl::StatusOr<std::string>()>& read,
                                    const CallOptions& options = {}) const;
  absl::StatusOr<v1::Job> GetJob(const std::string& id, const CallOptions& options = {}) const;
  absl::Status WatchJob(const std::string& id, const std::function<void(const v1::Job&)>& on_change,
                        const CallOptions& options = {}) const;
  // An error from `on_page` ends the call, and is returned.
  absl::Status ReadResults(const v1::ReadResultsRequest& request,
                           const std::function<absl::Status(const v1::Results&)>& on_page,
                           const CallOptions& options = {}) const;
  absl::StatusOr<v1::Job> CancelJob(const std::string& id, const CallOptions& options = {}) const;
  absl::StatusOr<v1::JobList> ListJobs(const v1::ListJobsRequest& request,
                                       const CallOptions& options = {}) const;
  absl::Status DeleteJob(const std::string& id, const CallOptions& options = {}) const;

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};

}  // namespace weft
