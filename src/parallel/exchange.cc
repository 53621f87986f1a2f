#include "parallel/exchange.h"

#include <cstring>

namespace lockstep {
namespace {

constexpr size_t kCopyTaskBytes = 64 << 10;
constexpr size_t kMostTransfers = 16;

}  // namespace

Exchange::Exchange(RankGroup* group, const Place& place, Arena& arena, size_t mailbox_bytes)
    : group_(group),
      place_(place),
      mailbox_bytes_(mailbox_bytes),
      mailboxes_(arena.take<std::byte>(2 * (place.ranks - 1) * mailbox_bytes)),
      to_(place.ranks),
      from_(place.ranks) {
  transfers_.reserve(kMostTransfers);
}

std::byte* Exchange::mailbox(bool outgoing, int peer) const {
  const int index = peer < place_.rank ? peer : peer - 1;
  return mailboxes_ + (2 * index + (outgoing ? 1 : 0)) * mailbox_bytes_;
}

Exchange::Rectangle Exchange::rectangle(const Transfer& transfer, int sender, int receiver) const {
  const int ranks = place_.ranks;
  const Range rows = transfer.have.rows.of(sender, ranks) & transfer.want.rows.of(receiver, ranks);
  const Range cols = transfer.have.cols.of(sender, ranks) & transfer.want.cols.of(receiver, ranks);
  if (rows.size() == 0 || cols.size() == 0) return {};
  return {transfer.data + rows.begin * transfer.stride + cols.begin * transfer.element,
          static_cast<size_t>(rows.size()), cols.size() * transfer.element};
}

size_t Exchange::round_bytes(int sender, int receiver, size_t offset) const {
  size_t total = 0;
  for (const Transfer& transfer : transfers_) {
    const Rectangle part = rectangle(transfer, sender, receiver);
    total += part.rows * part.row_bytes;
  }
  return std::min(mailbox_bytes_, total - std::min(total, offset));
}

void Exchange::copy(int sender, int receiver, size_t offset, std::span<std::byte> mail) const {
  for (const Transfer& transfer : transfers_) {
    const Rectangle part = rectangle(transfer, sender, receiver);
    const size_t size = part.rows * part.row_bytes;
    while (offset < size && !mail.empty()) {
      const size_t col = offset % part.row_bytes;
      const size_t count = std::min(mail.size(), part.row_bytes - col);
      std::byte* own = part.first + offset / part.row_bytes * transfer.stride + col;
      if (sender == place_.rank) {
        std::memcpy(mail.data(), own, count);
      } else {
        std::memcpy(own, mail.data(), count);
      }
      mail = mail.subspan(count);
      offset += count;
    }
    if (mail.empty()) return;
    offset -= size;
  }
}

void Exchange::copy_round(ThreadPool& pool, bool outgoing, size_t offset) const {
  const auto size_of = [&](int peer) { return outgoing ? to_[peer].size() : from_[peer].size(); };
  size_t longest = 0;
  for (int peer = 0; peer < place_.ranks; ++peer) longest = std::max(longest, size_of(peer));
  pool.run(static_cast<int>(ceil_div(longest, kCopyTaskBytes)), [&](int task, int /*thread*/) {
    const size_t first = task * kCopyTaskBytes;
    for (int peer = 0; peer < place_.ranks; ++peer) {
      if (first >= size_of(peer)) continue;
      copy(outgoing ? place_.rank : peer, outgoing ? peer : place_.rank, offset + first,
           {mailbox(outgoing, peer) + first, std::min(kCopyTaskBytes, size_of(peer) - first)});
    }
  });
}

void Exchange::run(ThreadPool& pool) {
  if (transfers_.empty()) return;
  ++collectives_;
  for (size_t offset = 0;; offset += mailbox_bytes_) {
    size_t moving = 0;
    for (int peer = 0; peer < place_.ranks; ++peer) {
      if (peer == place_.rank) continue;
      to_[peer] = {mailbox(true, peer), round_bytes(place_.rank, peer, offset)};
      from_[peer] = {mailbox(false, peer), round_bytes(peer, place_.rank, offset)};
      moving += to_[peer].size() + from_[peer].size();
      bytes_sent_ += to_[peer].size();
    }
    if (moving == 0) break;
    copy_round(pool, true, offset);
    group_->exchange(to_, from_, RankGroup::Wait::kBrief);
    copy_round(pool, false, offset);
  }
  transfers_.clear();
}

}  // namespace lockstep
