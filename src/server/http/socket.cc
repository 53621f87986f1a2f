#include "server/http/socket.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>
#include <thread>

#include "base/error.h"

namespace lockstep {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

// False if the deadline or the alarm came first.
bool wait_until_ready(const Descriptor& socket, short event, Deadline deadline,
                      const Alarm& alarm) {
  pollfd watched[] = {{socket.number(), event, 0}, {alarm.descriptor(), POLLIN, 0}};
  while (!alarm.raised()) {
    const int64_t left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now()).count();
    if (left <= 0) break;
    const int ready = poll(watched, 2, static_cast<int>(std::min<int64_t>(left, INT_MAX)));
    if (ready > 0 && watched[0].revents != 0) return true;
  }
  return false;
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

void enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.number(), level, option, &on, sizeof on);
}

}  // namespace

Deadline deadline_in(double seconds) {
  return steady_clock::now() +
         std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Alarm::Alarm() : event_(eventfd(0, EFD_CLOEXEC)) {
  if (event_.number() < 0) fail("cannot make an eventfd: {}", std::strerror(errno));
}

void Alarm::raise() {
  raised_ = true;
  eventfd_write(event_.number(), 1);
}

std::optional<size_t> Socket::receive(std::span<char> into, Deadline deadline, const Alarm& alarm) {
  while (wait_until_ready(descriptor_, POLLIN, deadline, alarm)) {
    const ssize_t count = recv(descriptor_.number(), into.data(), into.size(), 0);
    if (count >= 0) return count;
    if (!should_retry()) return 0;
  }
  return std::nullopt;
}

bool Socket::send(std::string_view bytes, double patience, const Alarm& alarm) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(descriptor_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (!should_retry() ||
               !wait_until_ready(descriptor_, POLLOUT, deadline_in(patience), alarm)) {
      return false;
    }
  }
  return true;
}

void Socket::finish_sending() { shutdown(descriptor_.number(), SHUT_WR); }

Peer Socket::peer() const {
  pollfd watched = {descriptor_.number(), POLLRDHUP, 0};
  if (poll(&watched, 1, 0) <= 0) return Peer::kOpen;
  return (watched.revents & (POLLHUP | POLLERR)) != 0 ? Peer::kGone : Peer::kFinishedSending;
}

Listener::Listener(const std::string& host, int port) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    fail("cannot listen on {}: {}; give --host an address of this machine", host,
         gai_strerror(status));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  // A name with both kinds of address, such as localhost, is more often reached by IPv4.
  const addrinfo* address = found;
  while (address != nullptr && address->ai_family != AF_INET) address = address->ai_next;
  if (address == nullptr) address = found;

  descriptor_ =
      Descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int number = descriptor_.number();
  if (number >= 0) enable(descriptor_, SOL_SOCKET, SO_REUSEADDR);
  if (number < 0 || bind(number, address->ai_addr, address->ai_addrlen) != 0 ||
      listen(number, SOMAXCONN) != 0) {
    fail("cannot listen on {} port {}: {}; choose another {}", host, port, std::strerror(errno),
         errno == EADDRINUSE || errno == EACCES ? "--port" : "--host");
  }
  read_address();
}

void Listener::read_address() {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  char host[NI_MAXHOST] = {};
  char port[NI_MAXSERV] = {};
  getsockname(descriptor_.number(), address, &length);
  getnameinfo(address, length, host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string_view name = host;
  is_loopback_ = name.starts_with("127.") || name == "::1";
  url_ = storage.ss_family == AF_INET6 ? fmt::format("http://[{}]:{}", name, port)
                                       : fmt::format("http://{}:{}", name, port);
}

std::optional<Socket> Listener::accept(const Alarm& alarm) {
  while (wait_until_ready(descriptor_, POLLIN, Deadline::max(), alarm)) {
    Descriptor accepted(
        accept4(descriptor_.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (accepted.number() >= 0) {
      enable(accepted, IPPROTO_TCP, TCP_NODELAY);  // A token is a small write that must not wait.
      return Socket(std::move(accepted));
    }
    // Out of descriptors or memory, the connection stays pending and poll would spin.
    if (!should_retry()) std::this_thread::sleep_for(milliseconds(10));
  }
  return std::nullopt;
}

}  // namespace lockstep
