// One HTTP request and its response, as those who answer it see them.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"

namespace weft::http {

inline constexpr char kJson[] = "application/json";

struct Request {
  std::string method;  // HEAD comes as GET.
  std::string path;    // These two are still percent-encoded.
  std::string query;
  bool is_cross_site = false;  // A browser says that another site's page sent it.
  std::string authorization;
  std::string content_type;
  std::string body;  // Empty for an upload.
};

struct Head {
  int status = 200;
  std::string_view type = kJson;
  std::vector<std::pair<std::string, std::string>> fields;
};

// Thread-safe, and never blocks: what the client has yet to read waits in memory. Once the client
// has gone, it all does nothing.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Either this,
  virtual void Respond(Head head, std::string body) = 0;
  // or these.
  virtual void BeginStream(Head head) = 0;
  virtual void Send(std::string text) = 0;
  virtual void EndStream() = 0;
  // Closes the connection, so that the client cannot take a stream for whole.
  virtual void Abort() = 0;

  // With these two, a body of any size takes little memory. They call back once, on the server's
  // thread: with an upload's next bytes, or when all that was sent has been written.
  virtual void ReadUpload(std::function<void(std::string bytes, bool is_last)> take) = 0;
  virtual void WhenWritten(std::function<void()> go_on) = 0;

  // Holds on to something until the response has been written, or never will be.
  virtual void Keep(std::shared_ptr<void> something) = 0;
  virtual std::stop_token gone() const = 0;
};

// All are called on the server's only thread, so they must be quick.
struct Handlers {
  // Before the body is read. An error is a 401.
  std::function<absl::Status(const Request&)> admit;
  // If so, it is served before its body is read, and that has no limit.
  std::function<bool(const Request&)> is_upload;
  std::function<void(Request, std::shared_ptr<Exchange>)> serve;
  // For what is not HTTP, or is past a limit.
  std::function<void(Exchange&, const absl::Status&, int http_status)> refuse;
};

}  // namespace weft::http
