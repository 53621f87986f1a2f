#include "server/http/connection.h"

// Boost 1.74 uses std::exchange without including this.
#include <utility>

#include <fmt/chrono.h>

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/message.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/error.h"
#include "base/sizes.h"
#include "server/api_error.h"
#include "server/http/ascii.h"

namespace lockstep {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr size_t kMaxHeadSize = 64 * kKiB;
constexpr size_t kReadSize = 16 * kKiB;
// A body must gain this much in each idle timeout, so that a trickle cannot hold a connection.
constexpr size_t kLeastProgress = 4 * kKiB;
// All the bodies that are arriving may take as much memory as this many of the largest.
constexpr uint64_t kLargestBodiesAtOnce = 16;
// How long a client gets whose connection is about to be closed, in seconds.
constexpr double kBriefly = 2;

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

std::string path_of(std::string_view target) {
  if (target.starts_with("http://")) {  // As clients write it to a proxy.
    target.remove_prefix(std::min(target.find('/', sizeof "http://" - 1), target.size()));
  }
  target = target.substr(0, target.find('?'));
  if (target.ends_with('/')) target.remove_suffix(1);
  return target.empty() ? "/" : std::string(target);
}

// Without a locale, fmt writes the English names that HTTP asks for.
std::string http_date() {
  return fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(std::time(nullptr)));
}

ApiError head_too_large() {
  return {431, "headers_too_large",
          fmt::format("the headers are larger than {}; send fewer", format_size(kMaxHeadSize))};
}

// One body's part of a shared count of bytes.
class BodyShare {
 public:
  explicit BodyShare(std::atomic<uint64_t>& total) : total_(total) {}
  BodyShare(const BodyShare&) = delete;
  ~BodyShare() { total_ -= size_; }

  // Returns the new total.
  uint64_t grow_to(uint64_t size) { return total_ += size - std::exchange(size_, size); }

 private:
  std::atomic<uint64_t>& total_;
  uint64_t size_ = 0;
};

class BeastExchange final : public HttpExchange {
 public:
  // `input` holds what has been received and not parsed, and outlives the request.
  BeastExchange(Socket& socket, beast::flat_buffer& input, bool surplus, ConnectionContext& context)
      : socket_(socket), input_(input), surplus_(surplus), context_(context) {
    parser_.header_limit(kMaxHeadSize);
    // read_body() applies the limit, once the route and so the shape of the error is known.
    parser_.body_limit(UINT64_MAX);
  }

  // False if no request comes.
  bool await_request() {
    deadline_ = deadline_in(patience());
    while (true) {
      // Some clients end a body with a spare line break.
      while (input_.size() > 0 && (first_byte() == '\r' || first_byte() == '\n')) input_.consume(1);
      if (input_.size() > 0) return true;
      if (receive().value_or(0) == 0) return false;
    }
  }

  // Whether another request may follow.
  bool reusable() const { return keep_alive_ && ended_ && !lost_; }

  // Closing with unread input resets the connection, and the client could lose the response.
  void linger() {
    if (lost_) return;
    socket_.finish_sending();
    deadline_ = deadline_in(kBriefly);
    while (receive().value_or(0) > 0) input_.clear();
  }

  RequestHead read_head() override {
    deadline_ = deadline_in(patience());
    while (!parser_.is_header_done()) parse_some();
    if (parsed_ > kMaxHeadSize) throw head_too_large();

    const auto& request = parser_.get();
    RequestHead head{std::string(view(request.method_string())), path_of(view(request.target()))};
    for (const auto& field : request) {
      head.headers.emplace(lower_case(view(field.name_string())), view(field.value()));
    }
    // Beast looks only for a final "chunked", and passes over any other coding.
    for (auto [field, end] = request.equal_range(http::field::transfer_encoding); field != end;
         ++field) {
      if (beast::iequals(field->value(), "chunked")) continue;
      throw ApiError(400, "invalid_http", "the only Transfer-Encoding supported is chunked");
    }
    head_accepted_ = true;
    return head;
  }

  std::string read_body() override {
    auto& request = parser_.get();
    const beast::string_view encoding = request[http::field::content_encoding];
    if (!encoding.empty() && !beast::iequals(encoding, "identity")) {
      throw ApiError(415, "unsupported_encoding", "the body is compressed; send it as plain JSON");
    }
    check_body_size(parser_.content_length().value_or(0));
    if (!is_old_http() && beast::iequals(request[http::field::expect], "100-continue")) {
      send("HTTP/1.1 100 Continue\r\n\r\n");
    }

    BodyShare share(context_.body_bytes);
    size_t next_mark = 0;
    while (!parser_.is_done()) {
      if (request.body().size() >= next_mark) {
        deadline_ = deadline_in(patience());
        next_mark = request.body().size() + kLeastProgress;
      }
      parse_some();
      check_body_size(request.body().size());
      const uint64_t arriving = share.grow_to(request.body().size());
      // Small requests go on being served.
      if (request.body().size() > kReadSize &&
          arriving / kLargestBodiesAtOnce > context_.options.max_body_size) {
        throw ApiError(503, "server_busy", "too many large requests are arriving; try again soon");
      }
    }
    return std::move(request.body());
  }

  void add_header(std::string_view name, std::string_view value) override {
    response_.set({name.data(), name.size()}, {value.data(), value.size()});
  }

  void respond(int status, std::string_view content_type, std::string_view body) override {
    add_header("Content-Length", std::to_string(body.size()));
    std::string bytes = write_head(status, content_type, true);
    if (!head_accepted_ || parser_.get().method() != http::verb::head) bytes += body;
    send(bytes);
    ended_ = true;
  }

  void begin(std::string_view content_type) override {
    if (!is_old_http()) add_header("Transfer-Encoding", "chunked");
    add_header("X-Accel-Buffering", "no");  // Or nginx would hold the parts back.
    send(write_head(200, content_type, !is_old_http()));
  }

  void write(std::string_view part) override {
    if (part.empty()) return;
    send(is_old_http() ? std::string(part) : fmt::format("{:x}\r\n{}\r\n", part.size(), part));
  }

  void end() override {
    if (!is_old_http()) send("0\r\n\r\n");
    ended_ = true;
  }

  bool begun() const override { return begun_; }
  Peer peer() const override { return lost_ ? Peer::kGone : socket_.peer(); }
  bool surplus() const override { return surplus_; }
  bool out_of_time() const override { return context_.out_of_time.raised(); }

 private:
  double patience() const { return surplus_ ? kBriefly : context_.options.idle_timeout; }
  char first_byte() const { return *static_cast<const char*>(input_.data().data()); }
  // HTTP/1.0 has no chunks: closing the connection ends a response in parts.
  bool is_old_http() const { return head_accepted_ && parser_.get().version() < 11; }

  std::optional<size_t> receive() {
    const std::span<char> space(static_cast<char*>(input_.prepare(kReadSize).data()), kReadSize);
    const std::optional<size_t> count = socket_.receive(space, deadline_, context_.closing);
    input_.commit(count.value_or(0));
    return count;
  }

  size_t put_input(beast::error_code& error) try {
    return parser_.put(input_.data(), error);
  } catch (const std::length_error&) {
    throw head_too_large();  // Beast throws at a field of 64 KiB, which a trailer can reach.
  }

  // Parses the head or the next piece of the body, receiving until there is one.
  void parse_some() {
    while (true) {
      beast::error_code error = http::error::need_more;
      if (input_.size() > 0) {
        const size_t used = put_input(error);
        input_.consume(used);
        parsed_ += used;
      }
      if (!error) return;
      // Beast's limit counts neither the fields already parsed nor a chunk's own headers.
      const size_t pending = input_.size() + (parser_.is_header_done() ? 0 : parsed_);
      if (error != http::error::need_more && error != http::error::header_limit) {
        throw ApiError(400, "invalid_http", "the request is not valid HTTP: " + error.message());
      }
      if (error == http::error::header_limit || pending > kMaxHeadSize) throw head_too_large();
      receive_rest();
    }
  }

  void receive_rest() {
    const std::optional<size_t> count = receive();
    if (count == 0U) throw ApiError(400, "incomplete_request", "the request ends too soon");
    if (count) return;
    if (context_.closing.raised()) throw stopping_error();
    throw ApiError(408, "request_timeout",
                   fmt::format("the request did not arrive within {} s", patience()));
  }

  void check_body_size(uint64_t size) const {
    if (size <= context_.options.max_body_size) return;
    throw ApiError(413, "request_too_large",
                   fmt::format("the body is larger than {}; send less, or raise --max-body-size",
                               format_size(context_.options.max_body_size)));
  }

  std::string write_head(int status, std::string_view content_type, bool delimited) {
    begun_ = true;
    keep_alive_ = delimited && head_accepted_ && parser_.is_done() && parser_.keep_alive() &&
                  !surplus_ && !context_.closing.raised();
    add_header("Date", http_date());
    add_header("Content-Type", content_type);
    add_header("Connection", keep_alive_ ? "keep-alive" : "close");
    const http::fields::writer writer(response_, 11, status);
    return beast::buffers_to_string(writer.get());
  }

  void send(std::string_view bytes) {
    lost_ = lost_ || !socket_.send(bytes, patience(), context_.out_of_time);
  }

  Socket& socket_;
  beast::flat_buffer& input_;
  const bool surplus_;
  ConnectionContext& context_;

  http::request_parser<http::string_body> parser_;
  Deadline deadline_;
  size_t parsed_ = 0;
  bool head_accepted_ = false;

  http::fields response_;
  bool begun_ = false;
  bool ended_ = false;
  bool keep_alive_ = false;
  bool lost_ = false;
};

}  // namespace

void serve_connection(Socket socket, bool surplus, ConnectionContext& context) {
  beast::flat_buffer input;
  while (true) {
    BeastExchange exchange(socket, input, surplus, context);
    if (!exchange.await_request()) return;
    context.handler(exchange);
    if (!exchange.reusable()) return exchange.linger();
  }
}

}  // namespace lockstep
