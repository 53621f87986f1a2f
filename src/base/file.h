#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace lockstep {

// An open regular file. Reads and writes name their offset, so threads may share one.
// Every failure throws an Error that names the path.
class File {
 public:
  static File open(const std::filesystem::path& path);
  // Creates the file or empties it. `mode` holds the permission bits of a new file.
  static File create(const std::filesystem::path& path, unsigned mode = 0666);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const;

  // Fills all of `out`; a file that ends first is an error.
  void read(uint64_t offset, std::span<std::byte> out) const;
  // Asks the system to start reading a range in the background.
  void read_ahead(uint64_t offset, uint64_t bytes) const;

  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Growing leaves a hole, which reads as zeros and takes no disk.
  void resize(uint64_t bytes) const;
  void sync() const;

 private:
  File(std::filesystem::path path, int descriptor);

  std::filesystem::path path_;
  int descriptor_;
};

// Reads a whole file, pipe or /proc entry, and refuses one that is longer than `limit` bytes.
std::string read_file(const std::filesystem::path& path, uint64_t limit = uint64_t{256} << 20);
void write_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace lockstep
