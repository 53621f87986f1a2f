// Ranks that disagree are refused before loading, and one that fails takes the others with it.

#include "parallel/cluster.h"

namespace lockstep::testing {
namespace {

class Disagreement : public ::testing::Test {
 protected:
  std::vector<Member> members(int ranks) const {
    Member member = {files_.folder()};
    member.options.cache_dir = folder_.path() / "memos";
    return {static_cast<size_t>(ranks), member};
  }

  // The message, or nothing if the ranks agree. Either way the workers must still obey.
  static std::string refusal(const std::vector<Member>& members) {
    std::string message;
    run_cluster(members, [&](const Options& options) {
      try {
        const LoadedModel unloaded(members[0].folder, options);
      } catch (const Error& error) {
        message = error.what();
      }
    });
    return message;
  }

  static void expect_refusal(const std::vector<Member>& members, const char* words) {
    EXPECT_PRED_FORMAT2(::testing::IsSubstring, words, refusal(members));
  }

  const Synthetic files_{grouped_config(4)};
  const TempDir folder_;
};

TEST_F(Disagreement, ASizeThatDoesNotDivideTheGroups) {
  expect_refusal(members(3), "does not divide this model's 4 output groups. Choose from 1, 2, 4.");
}

TEST_F(Disagreement, AnotherPrecision) {
  std::vector<Member> all = members(4);
  all[2].options.precision = Precision::kF32;
  expect_refusal(all, "precision: rank 0 has int8, and rank 2 has f32");
}

TEST_F(Disagreement, OtherWeightsButNotACopy) {
  std::vector<Member> all = members(2);
  const Synthetic copy(grouped_config(4));
  all[1].folder = copy.folder();
  EXPECT_EQ(refusal(all), "");
  const Synthetic other(grouped_config(4), 1);
  all[1].folder = other.folder();
  expect_refusal(all, "the ranks differ in their weights");
}

TEST_F(Disagreement, TheSameWeightsUnderAnotherConfig) {
  Config config = grouped_config(4);
  ++config.window;
  const Synthetic other(config);
  std::vector<Member> all = members(2);
  all[1].folder = other.folder();
  expect_refusal(all, "the ranks differ in their weights");
}

TEST_F(Disagreement, AMissingFolderNamesItsRank) {
  std::vector<Member> all = members(4);
  all[3].folder = folder_.path() / "absent";
  expect_refusal(all, "rank 3: ");
  expect_refusal(all, "absent");
}

TEST_F(Disagreement, TooLittleMemoryNamesItsRank) {
  std::vector<Member> all = members(2);
  all[1].options.memory = 1 << 20;
  expect_refusal(all, "rank 1: too little memory");
}

TEST(RankGroup, AnotherVersionIsRefusedOnEveryRank) {
  run_ranks(3, [](RankGroup& group) {
    group.require_same("version", "1", "");
    EXPECT_THROW(group.require_same("version", group.place().rank == 2 ? "2" : "1", ""), Error);
  });
}

// What the other of two ranks is told when `failing` throws in the middle of a step.
template <typename Exception>
std::string news_of_failure(int failing) {
  const Synthetic files(grouped_config(4));
  std::atomic<bool> stepping = false;
  std::string news;
  run_ranks(2, [&](ThreadGroup& group) {
    const bool fails = group.place().rank == failing;
    int exchanges = 0;
    group.before_exchange = [&] {
      if (fails && stepping && ++exchanges == 5) throw Exception("a planted fault");
    };
    try {
      Options options = small_options();
      if (!group.place().leads()) return run_worker(group, files.folder().string(), options);
      options.ranks = &group;
      TestModel model(files.folder(), options);
      const std::unique_ptr<EngineCore> core = model.core();
      stepping = true;
      model.submit(*core, random_tokens(5, 1), greedy_sampling(3));
      core->run_until_idle();
    } catch (const std::exception& error) {
      if (!fails) news = error.what();
    }
    group.abandon("nothing was said");
  });
  return news;
}

TEST(FailingRank, TellsTheOthersWhateverItThrows) {
  for (const int failing : {0, 1}) {
    EXPECT_EQ(news_of_failure<Error>(failing), "a planted fault") << "rank " << failing;
    EXPECT_EQ(news_of_failure<std::logic_error>(failing), "a planted fault") << "rank " << failing;
  }
}

}  // namespace
}  // namespace lockstep::testing
