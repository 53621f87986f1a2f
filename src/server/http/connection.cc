#include "server/http/connection.h"

#include <fmt/chrono.h>
#include <poll.h>

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <optional>

#include "base/log.h"
#include "base/sizes.h"
#include "server/api_error.h"
#include "server/http/request_reader.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
using Socket = asio::ip::tcp::socket;
using ErrorCode = boost::system::error_code;
using Deadline = std::chrono::steady_clock::time_point;

constexpr size_t kReadSize = 16 * kKiB;
// How much of the next request is read while one is being answered. Reading shows a client leave.
constexpr size_t kReadAhead = kKiB;
// A body must gain this much in each idle timeout, so that a trickle cannot hold a connection.
constexpr size_t kLeastProgress = 4 * kKiB;
constexpr size_t kLargeBody = kMiB;
// How long a client gets whose connection is about to be closed, in seconds.
constexpr double kBriefly = 2;

Deadline deadline_in(double seconds) {
  return Deadline::clock::now() +
         std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

bool has_passed(Deadline deadline) { return Deadline::clock::now() >= deadline; }

// Without a locale, fmt writes the English names that HTTP asks for.
std::string http_date() {
  return fmt::format("{:%a, %d %b %Y %H:%M:%S} GMT", fmt::gmtime(std::time(nullptr)));
}

// A state machine. Every event calls advance(), which does all that can be done without waiting and
// then asks for the next events. Its pending handlers keep it alive.
class Connection final : public HttpExchange, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, bool surplus, ConnectionContext& context, std::shared_ptr<void> ticket)
      : ticket_(std::move(ticket)),
        context_(context),
        surplus_(surplus),
        strand_(socket.get_executor()),
        socket_(std::move(socket)),
        timer_(strand_) {
    socket_.non_blocking(true);
    // A token is a small write that must not wait.
    socket_.set_option(asio::ip::tcp::no_delay(true));
    enter(Phase::kIdle, patience());
  }

  void start() {
    asio::post(strand_, [self = shared_from_this()] { self->advance(); });
  }

  RequestHead head() override {
    if (turn_->failure) std::rethrow_exception(turn_->failure);
    return turn_->reader.head();
  }

  void with_body(std::function<void(std::string_view)> use,
                 std::function<void(std::exception_ptr)> then) override {
    if (turn_->reader.begin_body()) send("HTTP/1.1 100 Continue\r\n\r\n");
    turn_->use_body = std::move(use);
    turn_->then = [this, then = std::move(then)] { then(turn_->failure); };
    enter(Phase::kBody, patience());
  }

  void wait(double seconds, std::function<void()> then) override {
    turn_->then = std::move(then);
    enter(Phase::kWaiting, seconds);
  }

  std::function<void()> waker() override {
    return [weak = weak_from_this()] {
      const std::shared_ptr<Connection> self = weak.lock();
      if (!self || self->wake_posted_.exchange(true)) return;
      asio::post(self->strand_, [self] {
        self->wake_posted_ = false;
        self->advance();
      });
    };
  }

  Account& account() override { return turn_->account; }
  void reserve_response(uint64_t bytes) override { turn_->response_claim.resize(bytes); }

  void add_header(std::string_view name, std::string_view value) override {
    turn_->response.set({name.data(), name.size()}, {value.data(), value.size()});
  }

  void respond(int status, std::string_view content_type, std::string_view body) override {
    add_header("Content-Length", std::to_string(body.size()));
    send(write_head(status, content_type, true), turn_->reader.wants_only_head() ? "" : body);
    turn_->ended = true;
  }

  void begin(std::string_view content_type) override {
    if (has_chunks()) add_header("Transfer-Encoding", "chunked");
    add_header("X-Accel-Buffering", "no");  // Or nginx would hold the parts back.
    send(write_head(200, content_type, has_chunks()));
  }

  void write(std::string_view part) override {
    if (part.empty()) return;
    if (!has_chunks()) return send(part);
    send(fmt::format("{:x}\r\n", part.size()), part, "\r\n");
  }

  void end() override {
    if (has_chunks()) send("0\r\n\r\n");
    turn_->ended = true;
  }

  bool begun() const override { return turn_->begun; }
  bool congested() const override { return !output_.empty(); }
  Peer peer() const override {
    if (lost_) return Peer::kGone;
    return input_ended_ ? Peer::kFinishedSending : Peer::kOpen;
  }
  bool surplus() const override { return surplus_; }
  bool out_of_time() const override { return context_.out_of_time; }

 private:
  enum class Phase {
    kIdle,       // between requests
    kHead,       // reading it
    kBody,       // reading it
    kWorking,    // another thread has the turn
    kWaiting,    // the handler called wait()
    kFlushing,   // the handler is done
    kLingering,  // Closing with unread input resets the connection, and could lose the response.
    kClosed,
  };

  // What belongs to one request. An idle connection has none.
  struct Turn {
    explicit Turn(ConnectionContext& context)
        : account(context.allowance),
          reader(context.options.max_body_size, context.body_bytes, account) {}

    Account account;
    Claim response_claim{account, "for its response; ask for less"};
    RequestReader reader;
    size_t next_mark = 0;  // the size of the body at which it earns more time
    std::exception_ptr failure;
    std::function<void(std::string_view)> use_body;
    std::function<void()> then;

    boost::beast::http::fields response;
    bool begun = false;
    bool ended = false;
    bool keep_alive = false;
  };

  double patience() const { return surplus_ ? kBriefly : context_.options.idle_timeout; }
  bool has_chunks() const { return !turn_->reader.is_old_http(); }

  void enter(Phase phase, double seconds) {
    phase_ = phase;
    deadline_ = deadline_in(seconds);
  }

  void advance() try {
    if (phase_ == Phase::kClosed) return;
    if (congested() && (out_of_time() || has_passed(send_deadline_))) lose();
    if (phase_ == Phase::kWaiting) resume();
    while (proceed()) continue;
    if (phase_ != Phase::kClosed) await_events();
  } catch (const std::exception& error) {
    log_warning("dropped a connection: {}", error.what());
    close();
  }

  // Whether the phase has changed.
  bool proceed() {
    const Phase before = phase_;
    if (phase_ == Phase::kIdle) {
      await_request();
    } else if (phase_ == Phase::kHead) {
      read_head();
    } else if (phase_ == Phase::kBody) {
      read_body();
    } else if (phase_ == Phase::kFlushing && !congested()) {
      end_turn();
    } else if (phase_ == Phase::kLingering) {
      input_.clear();
      if (no_more_input()) close();
    }
    return phase_ != before;
  }

  bool no_more_input() const { return input_ended_ || context_.closing || has_passed(deadline_); }

  void await_request() {
    // Some clients end a body with a spare line break.
    input_.erase(0, input_.find_first_not_of("\r\n"));
    if (!input_.empty()) {
      turn_ = std::make_unique<Turn>(context_);
      return enter(Phase::kHead, patience());
    }
    input_.shrink_to_fit();
    if (no_more_input()) close();
  }

  void expect_more_input() const {
    if (!no_more_input()) return;
    if (input_ended_) throw ApiError(400, "incomplete_request", "the request ends too soon");
    if (context_.closing) throw stopping_error();
    throw ApiError(408, "request_timeout",
                   fmt::format("the request did not arrive within {} s", patience()));
  }

  void read_head() {
    try {
      if (!turn_->reader.read_head(input_)) return expect_more_input();
    } catch (const std::exception&) {
      turn_->failure = std::current_exception();
    }
    phase_ = Phase::kFlushing;
    context_.handler(*this);
  }

  void read_body() {
    RequestReader& reader = turn_->reader;
    try {
      if (reader.read_body(input_)) return work_on_body();
      if (reader.body_size() >= turn_->next_mark) {
        enter(Phase::kBody, patience());
        turn_->next_mark = reader.body_size() + kLeastProgress;
      }
      return expect_more_input();
    } catch (const std::exception&) {
      turn_->failure = std::current_exception();
    }
    reader.drop_body();
    resume();
  }

  void work_on_body() {
    input_.shrink_to_fit();
    const bool large = turn_->reader.body_size() > kLargeBody;
    asio::post(large ? context_.large_bodies : context_.small_bodies, [self = shared_from_this()] {
      Turn& turn = *self->turn_;
      try {
        if (self->out_of_time()) throw stopping_error();
        turn.use_body(turn.reader.body());
      } catch (const std::exception&) {
        turn.failure = std::current_exception();
      }
      asio::post(self->strand_, [self] {
        if (self->phase_ != Phase::kWorking) return;
        self->phase_ = Phase::kWaiting;
        self->turn_->reader.drop_body();
        self->advance();
      });
    });
    phase_ = Phase::kWorking;
  }

  void resume() {
    phase_ = Phase::kFlushing;
    std::exchange(turn_->then, {})();
  }

  void end_turn() {
    const bool reusable = turn_->keep_alive && turn_->ended;
    turn_.reset();
    if (lost_) return close();
    if (reusable) return enter(Phase::kIdle, patience());
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    enter(Phase::kLingering, kBriefly);
  }

  void close() {
    phase_ = Phase::kClosed;
    ErrorCode ignored;
    socket_.close(ignored);
    timer_.cancel();
  }

  void lose() {
    lost_ = input_ended_ = true;
    drop_output();
  }

  void drop_output() {
    std::string().swap(output_);
    sent_ = 0;
  }

  bool is_reading() const {
    return phase_ == Phase::kIdle || phase_ == Phase::kHead || phase_ == Phase::kBody ||
           phase_ == Phase::kLingering;
  }

  void await_events() {
    if (!input_ended_ && (is_reading() || input_.size() < kReadAhead)) {
      await(Socket::wait_read, awaits_input_, &Connection::receive);
    } else if (!lost_) {
      await(Socket::wait_error, awaits_error_, &Connection::check_for_reset);
    }
    if (congested()) await(Socket::wait_write, awaits_room_, &Connection::flush);

    Deadline next = is_reading() || phase_ == Phase::kWaiting ? deadline_ : Deadline::max();
    if (congested()) next = std::min(next, send_deadline_);
    // A timer that is early costs less than setting it for each token.
    if (next >= timer_set_for_) return;
    timer_.expires_at(timer_set_for_ = next);
    timer_.async_wait([self = shared_from_this()](const ErrorCode& cancelled) {
      if (cancelled) return;
      self->timer_set_for_ = Deadline::max();
      self->advance();
    });
  }

  void await(Socket::wait_type event, bool& pending, void (Connection::*handle)()) {
    if (std::exchange(pending, true)) return;
    socket_.async_wait(event, [self = shared_from_this(), &pending, handle](const ErrorCode&) {
      pending = false;
      if (self->phase_ == Phase::kClosed) return;
      std::invoke(handle, *self);
      self->advance();
    });
  }

  void receive() {
    std::array<char, kReadSize> space{};
    ErrorCode error;
    const size_t most = is_reading() ? kReadSize : kReadAhead;
    input_.append(space.data(), socket_.read_some(asio::buffer(space, most), error));
    if (error == asio::error::eof) {
      input_ended_ = true;
    } else if (error && error != asio::error::would_block) {
      lose();
    }
  }

  // Urgent data ends that wait too. HTTP has none, and it would end every later wait at once.
  void check_for_reset() {
    pollfd state = {socket_.native_handle(), POLLPRI, 0};
    if (poll(&state, 1, 0) > 0) lose();
  }

  void send(std::string_view first, std::string_view second = "", std::string_view third = "") {
    if (lost_) return;
    const bool was_congested = congested();
    output_.reserve(output_.size() + first.size() + second.size() + third.size());
    output_.append(first).append(second).append(third);
    if (was_congested) return;
    send_deadline_ = deadline_in(patience());
    flush();
  }

  void flush() {
    while (sent_ < output_.size()) {
      ErrorCode error;
      sent_ += socket_.write_some(asio::buffer(output_) + sent_, error);
      if (error == asio::error::would_block && !out_of_time()) return;
      if (error) return lose();
      send_deadline_ = deadline_in(patience());
    }
    drop_output();
  }

  std::string write_head(int status, std::string_view content_type, bool delimited) {
    turn_->begun = true;
    turn_->keep_alive =
        delimited && turn_->reader.allows_another() && !surplus_ && !context_.closing;
    add_header("Date", http_date());
    add_header("Content-Type", content_type);
    add_header("Connection", turn_->keep_alive ? "keep-alive" : "close");
    const boost::beast::http::fields::writer writer(turn_->response, 11, status);
    return boost::beast::buffers_to_string(writer.get());
  }

  const std::shared_ptr<void> ticket_;  // first, so that it goes last
  ConnectionContext& context_;
  const bool surplus_;
  const Socket::executor_type strand_;
  Socket socket_;
  asio::steady_timer timer_;
  std::atomic<bool> wake_posted_ = false;

  Phase phase_ = Phase::kIdle;
  Deadline deadline_;  // of the phase
  Deadline send_deadline_;
  Deadline timer_set_for_ = Deadline::max();
  bool awaits_input_ = false;
  bool awaits_room_ = false;
  bool awaits_error_ = false;

  std::unique_ptr<Turn> turn_;
  std::string input_;  // received and not parsed
  std::string output_;
  size_t sent_ = 0;  // of the output
  bool input_ended_ = false;
  bool lost_ = false;
};

}  // namespace

std::function<void()> open_connection(Socket socket, bool surplus, ConnectionContext& context,
                                      std::shared_ptr<void> ticket) {
  const auto connection =
      std::make_shared<Connection>(std::move(socket), surplus, context, std::move(ticket));
  connection->start();
  return connection->waker();
}

}  // namespace lockstep
