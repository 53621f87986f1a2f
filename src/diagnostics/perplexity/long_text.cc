#include "diagnostics/perplexity/long_text.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "text/utf8.h"

namespace lockstep {
namespace {

// Reads a file in pieces that tokenize as the whole would: no token holds a space after a visible
// ASCII character. Only a megabyte without such a place is cut elsewhere, between two characters.
class TextPieces {
 public:
  explicit TextPieces(const std::filesystem::path& path)
      : path_(path), stream_(std::fopen(path.c_str(), "rbe")) {
    if (!stream_) fail_to_read();
  }

  // Empty at the end.
  std::string next() {
    std::string piece;
    for (int byte; (byte = std::getc(stream_.get())) != EOF; piece += static_cast<char>(byte)) {
      if (!ends_before(piece, byte)) continue;
      std::ungetc(byte, stream_.get());
      break;
    }
    if (std::ferror(stream_.get()) != 0) fail_to_read();
    if (const size_t invalid = find_invalid_utf8(piece); invalid != std::string::npos) {
      fail("{} is not valid UTF-8 at byte {}. Convert it to UTF-8.", path_.string(),
           offset_ + invalid);
    }
    offset_ += piece.size();
    return piece;
  }

 private:
  struct Close {
    void operator()(std::FILE* stream) const { std::fclose(stream); }
  };

  static bool ends_before(std::string_view piece, int byte) {
    constexpr size_t kShortest = 4 << 10;
    constexpr size_t kLongest = 1 << 20;
    if (piece.size() < kShortest) return false;
    if (piece.size() < kLongest) return byte == ' ' && piece.back() >= '!' && piece.back() <= '~';
    // A character has at most three bytes after its first.
    return (byte & 0xC0) != 0x80 || piece.size() == kLongest + 3;
  }

  [[noreturn]] void fail_to_read() const {
    const std::string cause = std::generic_category().message(errno);
    fail("cannot read {}: {}. Name a text file.", path_.string(), cause);
  }

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Close> stream_;
  uint64_t offset_ = 0;
};

}  // namespace

LongText::LongText(const std::filesystem::path& path, const Tokenizer& tokenizer, int32_t bos,
                   int64_t most) {
  TextPieces pieces(path);
  for (bool first = true; tokens.size() < most; first = false) {
    const std::string piece = pieces.next();
    if (piece.empty()) break;
    std::vector<int32_t> ids = tokenizer.encode(first ? without_byte_order_mark(piece) : piece);
    if (first && !ids.empty() && ids.front() == bos) ids.erase(ids.begin());
    ids.resize(std::min<int64_t>(std::ssize(ids), most - tokens.size()));
    for (const int32_t id : ids) bytes += tokenizer.bytes_of(id).size();
    tokens.append(ids);
  }
}

}  // namespace lockstep
