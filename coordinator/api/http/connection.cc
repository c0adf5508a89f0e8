#include "coordinator/api/http/connection.h"

#include <array>
#include <limits>
#include <optional>
#include <sstream>

#include "base/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "boost/asio/post.hpp"
#include "boost/asio/steady_timer.hpp"
#include "boost/beast/core/buffers_to_string.hpp"
#include "boost/beast/core/flat_buffer.hpp"
#include "boost/beast/http.hpp"

namespace weft::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using boost::beast::buffers_to_string;
// A string's body would reserve whatever length the header claims.
using Body = beast::basic_dynamic_body<boost::beast::flat_buffer>;
using Error = boost::system::error_code;

constexpr size_t kMostHeaderBytes = 64 * kKiB;
constexpr int64_t kMostBodyBytes = 32 * kMiB;
constexpr size_t kUploadPieceBytes = 256 * kKiB;
constexpr std::chrono::seconds kPatience(60);
constexpr std::chrono::seconds kLinger(10);

// Browsers say so outright only to secure origins. Behind a proxy, only that is to be trusted.
bool IsCrossSite(const beast::fields& header) {
  if (const auto site = header["Sec-Fetch-Site"]; !site.empty()) return site == "cross-site";
  const std::string origin{header[beast::field::origin]};
  return !origin.empty() && !origin.ends_with("://" + std::string{header[beast::field::host]});
}

// A read is under way even while it answers. Nothing may be written for a long time, so only that
// can tell that the client has left.
class Connection final : public Exchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, TlsContext* tls, const Handlers& handlers)
      : executor_(socket.get_executor()), wire_(std::move(socket), tls), handlers_(handlers) {}

  void Start() {
    SetDeadline(kPatience);
    wire_.ShakeHands(Then(&Connection::OnHandshake));
  }

  void Respond(Head head, std::string body) override {
    Post([this, head = std::move(head), body = std::move(body)] {
      turn_.is_answered = true;
      if (parser_) turn_.keeps_alive = false;  // An upload has been refused in the middle.
      parser_.reset();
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
      if (turn_.is_head) return;
      Write(turn_.knows_chunks ? buffers_to_string(beast::make_chunk(asio::buffer(text))) : text);
    });
  }

  void EndStream() override {
    Post([this] {
      turn_.is_answered = true;
      const bool is_chunked = turn_.knows_chunks && !turn_.is_head;
      Write(is_chunked ? buffers_to_string(beast::make_chunk_last()) : "");
    });
  }

  void Abort() override {
    Post([this] { Close(); });
  }

  void ReadUpload(std::function<void(std::string, bool)> take) override {
    Post([this, take = std::move(take)] {
      turn_.on_upload = take;
      Parse();
    });
  }

  void WhenWritten(std::function<void()> go_on) override {
    Post([this, go_on = std::move(go_on)] {
      turn_.on_written = go_on;
      Write("");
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
    bool is_upload = false;
    bool is_answered = false;
    std::shared_ptr<void> kept;
    std::function<void(std::string, bool)> on_upload;
    std::function<void()> on_written;
  };

  Wire::Done Then(void (Connection::*next)(Error, size_t)) {
    return [self = shared_from_this(), next](Error error, size_t bytes) {
      if (!self->gone_.stop_requested()) (*self.*next)(error, bytes);
    };
  }

  void Post(std::function<void()> task) {
    asio::post(executor_, [self = shared_from_this(), task = std::move(task)] {
      if (!self->gone_.stop_requested()) task();
    });
  }

  void SetDeadline(Duration duration) {
    timer_.expires_after(duration);
    timer_.async_wait([self = shared_from_this()](Error) {
      if (self->timer_.expiry() <= Clock::now()) self->Close();
    });
  }
  void ClearDeadline() { timer_.expires_at(Time::max()); }

  void OnHandshake(Error error, size_t) {
    if (error) return Close();
    if (wire_.lacks_tls()) return Refuse(InvalidArgument("this port speaks HTTPS"), 400);
    BeginTurn();
  }

  void BeginTurn() {
    turn_ = {};
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(std::numeric_limits<uint64_t>::max());
    SetDeadline(kPatience);
    Parse();
  }

  bool WantsInput() const {
    return parser_ && !parser_->is_done() &&
           (!turn_.is_upload || parser_->get().body().size() < kUploadPieceBytes);
  }

  void Read() {
    const bool has_room = WantsInput() || is_lingering_ || input_.size() < kMostHeaderBytes;
    if (has_room && !std::exchange(is_reading_, true))
      wire_.ReadSome(piece_, Then(&Connection::OnRead));
  }

  void OnRead(Error error, size_t bytes) {
    is_reading_ = false;
    // A client may close its own half, and still read an answer that is ready.
    if (error && turn_.is_answered && !is_lingering_) return;
    if (error) return Close();
    if (!is_lingering_) input_.append(piece_.data(), bytes);
    if (parser_ && parser_->is_header_done()) SetDeadline(kPatience);
    parser_ ? Parse() : Read();
  }

  void Parse() {
    while (!input_.empty() && WantsInput()) {
      const bool had_header = parser_->is_header_done();
      Error error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == beast::error::need_more) break;
      if (error) return RefuseMalformed(error);
      if (!parser_->is_header_done()) continue;
      if (!had_header && !Admit()) return;
      const uint64_t length = parser_->content_length().value_or(parser_->get().body().size());
      if (!turn_.is_upload && length > kMostBodyBytes) {
        return Refuse(InvalidArgument("the body is over {}", FormatBytes(kMostBodyBytes)), 413);
      }
      if (!had_header &&
          boost::beast::iequals(parser_->get()[beast::field::expect], "100-continue")) {
        Write("HTTP/1.1 100 Continue\r\n\r\n");
      }
    }
    if (!WantsInput()) PassOnBody();
    Post([this] { Read(); });  // After an answer that is ready at once.
  }

  // Once its header has come.
  bool Admit() {
    const auto& parsed = parser_->get();
    turn_ = {.is_head = parsed.method() == beast::verb::head,
             .knows_chunks = parsed.version() >= 11,
             .keeps_alive = parsed.keep_alive()};
    const Request request = Outline();
    if (const absl::Status admitted = handlers_.admit(request); !admitted.ok()) {
      Refuse(admitted, 401);
      return false;
    }
    turn_.is_upload = handlers_.is_upload(request);
    if (turn_.is_upload) handlers_.serve(request, shared_from_this());
    return true;
  }

  void PassOnBody() {
    if (turn_.is_upload && !turn_.on_upload) return;
    Request request = Outline();
    request.body = buffers_to_string(parser_->get().body().data());
    parser_->get().body().clear();
    const bool is_last = parser_->is_done();
    if (is_last) {
      parser_.reset();
      ClearDeadline();
    }
    if (!turn_.is_upload) return handlers_.serve(std::move(request), shared_from_this());
    std::exchange(turn_.on_upload, nullptr)(std::move(request.body), is_last);
  }

  // All but its body.
  Request Outline() const {
    const auto& request = parser_->get();
    const auto target = request.target();
    const size_t path_end = std::min(target.find('?'), target.size());
    return {.method = request.method() == beast::verb::head ? "GET"
                                                            : std::string{request.method_string()},
            .path = std::string{target.substr(0, path_end)},
            .query = std::string{target.substr(std::min(path_end + 1, target.size()))},
            .is_cross_site = IsCrossSite(request),
            .authorization = std::string{request[beast::field::authorization]},
            .content_type = std::string{request[beast::field::content_type]}};
  }

  void RefuseMalformed(Error error) {
    if (turn_.is_upload) {
      Close();  // Its handler may be about to answer.
    } else if (error == beast::error::header_limit) {
      Refuse(InvalidArgument("the header is over {}", FormatBytes(kMostHeaderBytes)), 431);
    } else {
      Refuse(InvalidArgument("this is not HTTP/1.1: {}", error.message()), 400);
    }
  }

  // The connection ends after it.
  void Refuse(const absl::Status& error, int http_status) {
    parser_.reset();
    turn_.keeps_alive = false;
    handlers_.refuse(*this, error, http_status);
  }

  std::string Serialize(const Head& head, std::optional<size_t> length) const {
    beast::response<beast::empty_body> response(static_cast<beast::status>(head.status),
                                                turn_.knows_chunks ? 11 : 10);
    response.set(beast::field::content_type, std::string(head.type));
    response.set(beast::field::cache_control, "no-store");
    response.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : head.fields) {
      response.set(name, value);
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
      SetDeadline(kPatience);
      wire_.WriteSome(std::span(writing_).subspan(written_), Then(&Connection::OnWritten));
    } else if (turn_.is_answered) {
      turn_.keeps_alive ? BeginTurn() : Linger();
    } else if (!parser_) {
      ClearDeadline();
      if (turn_.on_written) std::exchange(turn_.on_written, nullptr)();
    }
  }

  // Closing with input unread would reset the connection, and the client might lose the response.
  void Linger() {
    turn_.kept = nullptr;
    is_lingering_ = true;
    wire_.EndWriting();
    SetDeadline(kLinger);
    Read();
  }

  void Close() {
    wire_.Close();
    ClearDeadline();
    turn_ = {};
    gone_.request_stop();
  }

  const Socket::executor_type executor_;
  Wire wire_;
  const Handlers& handlers_;
  asio::steady_timer timer_{executor_};
  std::stop_source gone_;
  Turn turn_;

  bool is_reading_ = false;
  bool is_lingering_ = false;
  std::array<char, 16 * kKiB> piece_;
  std::string input_;
  std::optional<beast::request_parser<Body>> parser_;  // While a request comes.

  bool is_writing_ = false;
  std::string writing_;  // It must not move while a write is under way,
  size_t written_ = 0;
  std::string outbox_;  // so more waits here.
};

}  // namespace

void Converse(Socket socket, TlsContext* tls, const Handlers& handlers) {
  std::make_shared<Connection>(std::move(socket), tls, handlers)->Start();
}

}  // namespace weft::http
