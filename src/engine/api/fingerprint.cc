#include "engine/api/fingerprint.h"

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/identity.h"

namespace lockstep {
namespace {

uint64_t checksum_of(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

// Reading a real model would take minutes, so its files' sizes and dates stand for their bytes.
std::string weights_version(const Checkpoint& checkpoint) {
  constexpr uint64_t kMostRead = uint64_t{64} << 20;
  uint64_t total = 0;
  for (const File* file : checkpoint.files()) total += file->size();
  std::string version;
  for (const File* file : checkpoint.files()) {
    if (total <= kMostRead) {
      std::vector<std::byte> bytes(file->size());
      file->read(0, bytes);
      version += fmt::format(" {}", checksum(bytes));
    } else {
      const FileStamp stamp = file->stamp();
      version += fmt::format(" {}:{}.{}", stamp.bytes, stamp.modified[0], stamp.modified[1]);
    }
  }
  return version;
}

// A file that cannot be read is reported to the request that needs it.
uint64_t text_version(const ModelTexts& texts, std::string_view name) try {
  return checksum_of(texts.others(name).contents);
} catch (const Error&) {
  return 0;
}

}  // namespace

std::string fingerprint_of(const LoadedModel& model) {
  const ModelTexts texts = model.checkpoint.read_texts();
  std::string sources =
      fmt::format("{} {} {} {} {}{}", LOCKSTEP_VERSION, kArithmeticVersion,
                  name_of(model.options.precision), to_hex(config_digest(model.config())),
                  checksum_of(texts.tokenizer.contents), weights_version(model.checkpoint));
  if (const auto chosen = model.options.chat_format) {
    sources += fmt::format(" format {}", static_cast<int>(*chosen));
  }
  if (texts.chat_guess)
    sources += fmt::format(" guess {}", static_cast<int>(texts.chat_guess->version));
  constexpr std::string_view kTexts[] = {"generation_config.json", "prompt_strings.json",
                                         "encoding/encoding_dsv4.py", "encoding/encoding.py",
                                         kChatTemplateText};
  for (const std::string_view name : kTexts) {
    sources += fmt::format(" {}", text_version(texts, name));
  }
  return fmt::format("{:016x}", checksum_of(sources));
}

}  // namespace lockstep
