#include "coordinator/api/http/connection.h"

#include <optional>
#include <sstream>

#include "base/status.h"
#include "base/units.h"
#include "boost/asio/post.hpp"
#include "boost/beast/core/buffers_to_string.hpp"
#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/core/tcp_stream.hpp"
#include "boost/beast/http.hpp"

namespace weft::http {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;
using boost::beast::buffers_to_string;
using Error = boost::system::error_code;

constexpr int64_t kMostHeaderBytes = 64 * kKiB;
constexpr int64_t kMostBodyBytes = 32 * kMiB;
constexpr int64_t kReadBytes = 64 * kKiB;
constexpr std::chrono::seconds kPatience(60);
constexpr std::chrono::seconds kLinger(10);

// Browsers say so outright only to secure origins. Behind a proxy, only that is to be trusted.
bool IsCrossSite(const wire::fields& header) {
  if (const auto site = header["Sec-Fetch-Site"]; !site.empty()) return site == "cross-site";
  const std::string origin{header[wire::field::origin]};
  return !origin.empty() && !origin.ends_with("://" + std::string{header[wire::field::host]});
}

class Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, const Handlers& handlers)
      : stream_(std::move(socket)), executor_(stream_.get_executor()), handlers_(handlers) {}

  void ReadHeader() {
    turn_ = {};
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(kMostBodyBytes);
    stream_.expires_after(kPatience);
    wire::async_read_header(stream_, input_, *parser_, Then(&Connection::OnHeader));
  }

  void Respond(Head head, std::string body) override {
    Post([this, head = std::move(head), body = std::move(body)] {
      turn_.is_answered = true;
      Write(Serialize(head, body.size()));
      if (!turn_.is_head) Write(body);
    });
  }

  void BeginStream(Head head) override {
    Post([this, head = std::move(head)] {
      turn_.keeps_alive &= turn_.knows_chunks;
      Write(Serialize(head, std::nullopt));
    });
  }

  void Send(std::string text) override {
    if (text.empty()) return;  // An empty chunk would end the stream.
    Post([this, text = std::move(text)] {
      Write(turn_.knows_chunks ? buffers_to_string(wire::make_chunk(asio::buffer(text))) : text);
    });
  }

  void EndStream() override {
    Post([this] {
      turn_.is_answered = true;
      Write(turn_.knows_chunks ? buffers_to_string(wire::make_chunk_last()) : "");
    });
  }

  void Keep(std::shared_ptr<void> something) override {
    Post([this, something = std::move(something)] { turn_.kept = something; });
  }

  std::stop_token gone() const override { return gone_.get_token(); }

 private:
  // One request and its response.
  struct Turn {
    bool is_head = false;
    bool knows_chunks = true;
    bool keeps_alive = false;
    bool is_answered = false;
    std::shared_ptr<void> kept;
  };

  std::function<void(Error, size_t)> Then(void (Connection::*next)(Error, size_t)) {
    return [self = shared_from_this(), next](Error error, size_t bytes) {
      if (!self->gone_.stop_requested()) (*self.*next)(error, bytes);
    };
  }

  void Post(std::function<void()> task) {
    asio::post(executor_, [self = shared_from_this(), task = std::move(task)] {
      if (!self->gone_.stop_requested()) task();
    });
  }

  void OnHeader(Error error, size_t bytes) {
    if (!error && !parser_->is_done()) {
      input_.reserve(kReadBytes);
      if (boost::beast::iequals(parser_->get()[wire::field::expect], "100-continue")) {
        Write("HTTP/1.1 100 Continue\r\n\r\n");
      }
    }
    OnBody(error, bytes);
  }

  void OnBody(Error error, size_t) {
    if (error) return OnReadError(error);
    if (parser_->is_done()) return Serve(parser_->release());
    stream_.expires_after(kPatience);
    wire::async_read_some(stream_, input_, *parser_, Then(&Connection::OnBody));
  }

  void OnReadError(Error error) {
    const bool is_cut =
        error == wire::error::end_of_stream || error == wire::error::partial_message;
    if (is_cut || error.category() != Error(wire::error::bad_method).category()) return Close();
    if (error == wire::error::body_limit) {
      handlers_.refuse(*this, InvalidArgument("the body is over {}", FormatBytes(kMostBodyBytes)),
                       413);
    } else if (error == wire::error::header_limit) {
      handlers_.refuse(
          *this, InvalidArgument("the header is over {}", FormatBytes(kMostHeaderBytes)), 431);
    } else {
      handlers_.refuse(*this, InvalidArgument("this is not HTTP/1.1: {}", error.message()), 400);
    }
  }

  void Serve(wire::request<wire::string_body> request) {
    turn_ = {.is_head = request.method() == wire::verb::head,
             .knows_chunks = request.version() >= 11,
             .keeps_alive = request.keep_alive()};
    input_.shrink_to_fit();
    const auto target = request.target();
    handlers_.serve({.method = turn_.is_head ? "GET" : std::string{request.method_string()},
                     .path = std::string{target.substr(0, target.find('?'))},
                     .is_cross_site = IsCrossSite(request),
                     .body = std::move(request.body())},
                    shared_from_this());
    // Nothing may be written for a long time, so only reading can tell that the client has left.
    // This comes after an answer that was ready at once.
    Post([this] {
      stream_.socket().async_receive(asio::buffer(&peeked_, 1), Socket::message_peek,
                                     Then(&Connection::OnPeek));
    });
  }

  void OnPeek(Error error, size_t) {
    if (error && !turn_.is_answered) Close();
  }

  std::string Serialize(const Head& head, std::optional<size_t> length) const {
    wire::response<wire::empty_body> response(static_cast<wire::status>(head.status),
                                              turn_.knows_chunks ? 11 : 10);
    response.set(wire::field::content_type, std::string(head.type));
    response.set(wire::field::cache_control, "no-store");
    response.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : head.fields) {
      response.set(std::string(name), std::string(value));
    }
    response.keep_alive(turn_.keeps_alive);
    if (length) response.content_length(*length);
    if (!length) response.chunked(turn_.knows_chunks);
    std::ostringstream text;
    text << response.base();
    return text.str();
  }

  void Write(std::string_view bytes) {
    outbox_ += bytes;
    if (std::exchange(is_writing_, true)) return;
    // Whatever else is ready goes in the same packet.
    Post([this] { OnWritten({}, 0); });
  }

  void OnWritten(Error error, size_t bytes) {
    if (error) return Close();
    written_ += bytes;
    if (written_ == writing_.size()) {
      std::exchange(outbox_, {}).swap(writing_);
      written_ = 0;
    }
    is_writing_ = !writing_.empty();
    if (is_writing_) {
      stream_.expires_after(kPatience);
      stream_.async_write_some(asio::buffer(writing_) + written_, Then(&Connection::OnWritten));
    } else if (turn_.is_answered) {
      turn_.keeps_alive ? ReadHeader() : Linger();
    }
  }

  // Closing with input unread would reset the connection, and the client might lose the response.
  void Linger() {
    turn_.kept = nullptr;
    parser_.reset();
    Error ignored;
    stream_.socket().shutdown(Socket::shutdown_send, ignored);
    stream_.expires_after(kLinger);
    Discard({}, 0);
  }

  void Discard(Error error, size_t) {
    if (error) return Close();
    input_.clear();
    stream_.async_read_some(input_.prepare(kReadBytes), Then(&Connection::Discard));
  }

  void Close() {
    stream_.close();
    turn_.kept = nullptr;
    gone_.request_stop();
  }

  boost::beast::tcp_stream stream_;
  const Socket::executor_type executor_;
  const Handlers& handlers_;
  std::stop_source gone_;
  boost::beast::flat_buffer input_;
  std::optional<wire::request_parser<wire::string_body>> parser_;
  char peeked_ = 0;
  Turn turn_;
  bool is_writing_ = false;
  std::string writing_;  // It must not move while a write is under way,
  size_t written_ = 0;
  std::string outbox_;  // so more waits here.
};

}  // namespace

void Converse(Socket socket, const Handlers& handlers) {
  Error ignored;
  socket.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
  socket.set_option(Socket::keep_alive(true), ignored);
  std::make_shared<Connection>(std::move(socket), handlers)->ReadHeader();
}

}  // namespace weft::http
