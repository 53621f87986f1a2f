#include "server/http/http_server.h"

// Boost 1.74 uses std::exchange without including this.
#include <utility>

#include <sys/resource.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "server/http/connection.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

// Connections beyond the limit that still get an answer, be it a refusal or /health.
constexpr int kMaxSurplus = 64;
// Several, since writing one large reply's JSON takes a while.
constexpr int kSocketThreads = 4;
// Out of descriptors or memory, a connection stays pending, and accepting at once would spin.
constexpr std::chrono::milliseconds kPauseAfterFailure{50};

// The usual soft limit is 1,024 descriptors.
void allow_descriptors(int connections) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < static_cast<rlim_t>(connections) + kMaxSurplus) {
    log_warning("only {} files may be open; raise `ulimit -n` or lower --max-connections",
                limit.rlim_max);
  }
}

tcp::endpoint find_address(asio::thread_pool& threads, const std::string& host, int port) {
  boost::system::error_code error;
  const auto found =
      tcp::resolver(threads).resolve(host, std::to_string(port), tcp::resolver::flags(), error);
  if (error) {
    fail("cannot listen on {}: {}; give --host an address of this machine", host, error.message());
  }
  // A name with both kinds of address, such as localhost, is more often reached by IPv4.
  for (const auto& entry : found) {
    if (entry.endpoint().address().is_v4()) return entry.endpoint();
  }
  return found.begin()->endpoint();
}

}  // namespace

class HttpServer::Implementation {
 public:
  Implementation(const ServerOptions& options, Allowance& allowance)
      : context_{options, allowance} {
    allow_descriptors(options.max_connections);
    const tcp::endpoint wanted = find_address(threads_, options.host, options.port);
    try {
      acceptor_ = tcp::acceptor(acceptor_.get_executor(), wanted);
    } catch (const boost::system::system_error& error) {
      const int code = error.code().value();
      fail("cannot listen on {} port {}: {}; choose another {}", options.host, options.port,
           error.code().message(), code == EADDRINUSE || code == EACCES ? "--port" : "--host");
    }
    address_ = acceptor_.local_endpoint();
  }

  ~Implementation() {
    asio::post(acceptor_.get_executor(), [this] {
      boost::system::error_code ignored;
      acceptor_.close(ignored);
    });
    raise(context_.closing);
    const auto all_ended = [this] { return regular_ + surplus_ == 0; };
    std::unique_lock lock(mutex_);
    connection_ended_.wait_for(
        lock, std::chrono::duration<double>(context_.options.shutdown_timeout), all_ended);
    lock.unlock();
    raise(context_.out_of_time);
    lock.lock();
    connection_ended_.wait(lock, all_ended);
    lock.unlock();
    threads_.join();
  }

  const tcp::endpoint& address() const { return address_; }

  void start(Handler handler) {
    context_.handler = std::move(handler);
    asio::post(acceptor_.get_executor(), [this] { accept(); });
  }

 private:
  // Holds a connection's place.
  struct Ticket {
    Ticket(Implementation& owner, int& kind) : server(owner), count(kind) { ++count; }
    Ticket(const Ticket&) = delete;
    ~Ticket() {
      const std::lock_guard lock(server.mutex_);
      server.wakers_.erase(this);
      --count;
      server.connection_ended_.notify_all();
    }

    Implementation& server;
    int& count;
  };

  void accept() {
    if (context_.closing) return;
    acceptor_.async_accept(tcp::socket::executor_type(asio::make_strand(threads_)),
                           [this](const boost::system::error_code& error, tcp::socket socket) {
                             if (error) return accept_later();
                             admit(std::move(socket));
                             accept();
                           });
  }

  void accept_later() {
    if (context_.closing) return;
    pause_.expires_after(kPauseAfterFailure);
    pause_.async_wait([this](const boost::system::error_code&) { accept(); });
  }

  void admit(tcp::socket socket) try {
    std::shared_ptr<Ticket> ticket;  // Its end takes the lock.
    const std::lock_guard lock(mutex_);
    const bool surplus = regular_ >= context_.options.max_connections;
    if (context_.closing || (surplus && surplus_ >= kMaxSurplus)) return;
    ticket = std::make_shared<Ticket>(*this, surplus ? surplus_ : regular_);
    wakers_[ticket.get()] = open_connection(std::move(socket), surplus, context_, ticket);
  } catch (const std::exception& error) {
    log_warning("dropped a connection: {}", error.what());
  }

  void raise(std::atomic<bool>& flag) {
    std::unique_lock lock(mutex_);
    flag = true;
    const auto wakers = wakers_;
    lock.unlock();  // A waker may be the last to hold its connection.
    for (const auto& [ticket, wake] : wakers) wake();
  }

  std::mutex mutex_;
  std::condition_variable connection_ended_;
  std::map<const Ticket*, std::function<void()>> wakers_;
  int regular_ = 0;
  int surplus_ = 0;

  asio::thread_pool threads_{kSocketThreads};
  ConnectionContext context_;
  tcp::acceptor acceptor_{asio::make_strand(threads_)};
  asio::steady_timer pause_{acceptor_.get_executor()};
  tcp::endpoint address_;
};

HttpServer::HttpServer(const ServerOptions& options, Allowance& allowance)
    : implementation_(std::make_unique<Implementation>(options, allowance)) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const tcp::endpoint& bound = implementation_->address();
  const std::string name = bound.address().to_string();
  return fmt::format("http://{}:{}", bound.address().is_v6() ? "[" + name + "]" : name,
                     bound.port());
}

bool HttpServer::is_loopback() const { return implementation_->address().address().is_loopback(); }

void HttpServer::start(Handler handler) { implementation_->start(std::move(handler)); }

}  // namespace lockstep
