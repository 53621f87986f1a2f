#include "cli/launcher.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <sstream>
#include <system_error>

#include "base/error.h"
#include "base/temporary_folder.h"

namespace lockstep {
namespace {

constexpr const char* kSocketVariable = "LOCKSTEP_LAUNCHER_SOCKET";
constexpr int kCannotRunStatus = 127;
using Streams = std::array<int, 3>;

std::string argument_variable(size_t index) { return fmt::format("LOCKSTEP_ARGUMENT_{}", index); }

int checked(int result, const char* action) {
  if (result < 0)
    fail("cannot {} for the ranks: {}.", action, std::generic_category().message(errno));
  return result;
}

// Calls bind or connect, and returns the socket.
int open_socket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path)
    fail("{} is too long for a socket. Set TMPDIR to a shorter path.", path);
  path.copy(address.sun_path, path.size());
  const int socket = checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  checked(attach(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "open a socket");
  return socket;
}

// One byte, with three descriptors attached.
class StreamMessage {
 public:
  StreamMessage() {
    message_.msg_iov = &part_;
    message_.msg_iovlen = 1;
    message_.msg_control = control_;
    message_.msg_controllen = sizeof control_;
  }

  void send(int socket, const Streams& streams) {
    cmsghdr* header = CMSG_FIRSTHDR(&message_);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof streams);
    std::memcpy(CMSG_DATA(header), streams.data(), sizeof streams);
    checked(static_cast<int>(::sendmsg(socket, &message_, 0)), "pass on the standard streams");
  }

  Streams receive(int socket) {
    checked(static_cast<int>(::recvmsg(socket, &message_, 0)), "take over the standard streams");
    const cmsghdr* header = CMSG_FIRSTHDR(&message_);
    if (header == nullptr) fail("the process that started the ranks has gone.");
    Streams streams{};
    std::memcpy(streams.data(), CMSG_DATA(header), sizeof streams);
    return streams;
  }

 private:
  char byte_ = 0;
  iovec part_{&byte_, 1};
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(Streams))] = {};
  msghdr message_{};
};

[[noreturn]] void become_mpirun(std::vector<std::string> words, const std::string& socket_path) {
  // A session of its own keeps the terminal's signals from it, and it ends if its parent does.
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  ::setenv(kSocketVariable, socket_path.c_str(), 1);
  // Shared memory alone, by plain copies: containers forbid reading another process's memory.
  // A user's own settings win.
  ::setenv("OMPI_MCA_pml", "ob1", 0);
  ::setenv("OMPI_MCA_btl", "^tcp,openib,ofi,uct,usnic", 0);
  ::setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
  ::setenv("OMPI_MCA_smsc", "^cma,knem,xpmem", 0);  // The same, from Open MPI 5 on.
  // All ranks are local, so a missing ssh does not matter.
  ::setenv("OMPI_MCA_plm_rsh_agent", "false", 0);
  ::setenv("PRTE_MCA_plm_ssh_agent", "false", 0);
  // A rank that fails has said why. Open MPI 5 has no --quiet.
  ::setenv("OMPI_MCA_orte_execute_quiet", "1", 0);
  ::setenv("PRTE_MCA_prte_execute_quiet", "1", 0);

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  ::execvp(argv[0], argv.data());
  ::_exit(kCannotRunStatus);
}

// Returns the process that connected.
pid_t hand_over_streams(int listener) {
  const int socket =
      checked(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept a connection");
  ucred peer{};
  socklen_t size = sizeof peer;
  checked(::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "identify rank 0");
  StreamMessage().send(socket, {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO});
  ::close(socket);
  return peer.pid;
}

}  // namespace

bool started_by_launcher(int wanted_ranks) {
  if (const char* size = std::getenv("OMPI_COMM_WORLD_SIZE")) {
    return std::string_view(size) != "1" || wanted_ranks > 1;
  }
  return wanted_ranks > 1 &&
         (std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr);
}

bool has_mpirun() {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (::access((std::filesystem::path(folder) / "mpirun").c_str(), X_OK) == 0) return true;
  }
  return false;
}

int launch_ranks(int ranks, const std::vector<std::string>& arguments) {
  const TemporaryFolder folder;
  const std::string socket_path = folder.path() / "socket";
  const int listener = open_socket(socket_path, ::bind);
  checked(::listen(listener, 1), "listen");
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGWINCH}) sigaddset(&watched, signal);
  ::sigprocmask(SIG_BLOCK, &watched, nullptr);
  const int signals = checked(::signalfd(-1, &watched, SFD_CLOEXEC), "watch signals");

  // The ranks bind themselves. The arguments travel in the environment, because mpirun would read
  // some of them, such as a prompt of ":".
  std::vector<std::string> words = {"mpirun",
                                    "--allow-run-as-root",
                                    "--oversubscribe",
                                    "--bind-to",
                                    "none",
                                    "-n",
                                    std::to_string(ranks),
                                    std::filesystem::read_symlink("/proc/self/exe")};
  for (size_t i = 0; i < arguments.size(); ++i) {
    ::setenv(argument_variable(i).c_str(), arguments[i].c_str(), 1);
  }
  const pid_t mpirun = checked(::fork(), "start a process");
  if (mpirun == 0) become_mpirun(words, socket_path);

  pid_t leader = 0;
  int status = 0;
  while (::waitpid(mpirun, &status, WNOHANG) == 0) {
    std::array<pollfd, 2> events = {{{signals, POLLIN, 0}, {listener, POLLIN, 0}}};
    ::poll(events.data(), leader == 0 ? 2 : 1, -1);
    if (events[1].revents != 0) {
      leader = hand_over_streams(listener);
      // Now, so that nothing is left if this process is killed.
      std::error_code ignored;
      std::filesystem::remove_all(folder.path(), ignored);
    }
    signalfd_siginfo caught{};
    if (events[0].revents == 0 || ::read(signals, &caught, sizeof caught) < 0) continue;
    const int signal = static_cast<int>(caught.ssi_signo);
    if (signal != SIGCHLD && (leader != 0 || signal != SIGWINCH))
      ::kill(leader != 0 ? leader : mpirun, signal);
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == kCannotRunStatus) {
    fail("--tp {} needs Open MPI's mpirun, which is not on the PATH. Install openmpi-bin.", ranks);
  }
  return WIFEXITED(status) && WEXITSTATUS(status) <= 2 ? WEXITSTATUS(status) : 1;
}

std::vector<std::string> launched_arguments() {
  std::vector<std::string> arguments;
  while (const char* value = std::getenv(argument_variable(arguments.size()).c_str()))
    arguments.emplace_back(value);
  return arguments;
}

void attach_to_launcher() {
  const char* path = std::getenv(kSocketVariable);
  if (path == nullptr) return;
  const int socket = open_socket(path, ::connect);
  const Streams streams = StreamMessage().receive(socket);
  for (int number = 0; const int stream : streams) {
    ::dup2(stream, number++);
    ::close(stream);
  }
  ::close(socket);
}

}  // namespace lockstep
