#pragma once

// Boost 1.74 uses std::exchange without including this.
#include <utility>

#include <atomic>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

#include "server/http/exchange.h"

namespace lockstep {

// Parses one request within the limits, from bytes as they arrive. Throws ApiError and NoRoom.
class RequestReader {
 public:
  // `arriving` sums the bodies that all readers are in the middle of.
  RequestReader(uint64_t max_body_size, std::atomic<uint64_t>& arriving, Account& account);
  RequestReader(const RequestReader&) = delete;
  ~RequestReader() { arriving_ -= share_; }

  // Both remove what they use from `input`, and say whether their part is whole.
  bool read_head(std::string& input);
  bool read_body(std::string& input);

  RequestHead head() const;
  // Comes before read_body(). Returns whether the client waits to be asked for the body.
  bool begin_body();
  size_t body_size() const { return parser_.get().body().size(); }
  std::string_view body() const { return parser_.get().body(); }
  void drop_body();

  // HTTP/1.0 has no chunks: closing the connection ends a response in parts.
  bool is_old_http() const { return head_accepted_ && parser_.get().version() < 11; }
  bool wants_only_head() const;
  bool allows_another() const {
    return head_accepted_ && parser_.is_done() && parser_.keep_alive();
  }

 private:
  bool parse_some(std::string& input);
  void check_body_size(uint64_t size) const;

  const uint64_t max_body_size_;
  std::atomic<uint64_t>& arriving_;
  uint64_t share_ = 0;
  Claim fields_claim_;
  Claim text_claim_;
  boost::beast::http::request_parser<boost::beast::http::string_body> parser_;
  size_t head_size_ = 0;
  bool head_accepted_ = false;
};

}  // namespace lockstep
