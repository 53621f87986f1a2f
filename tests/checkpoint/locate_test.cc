#include "checkpoint/locate.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <optional>

#include "checkpoint/fixtures.h"

namespace lockstep::testing {
namespace {

// Runs with a temporary home, and none of the cache's variables set.
class Locate : public ::testing::Test {
 protected:
  Locate() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      ::unsetenv(name);
    }
    ::setenv("HOME", home().c_str(), 1);
  }

  ~Locate() override {
    for (const auto& [name, value] : saved_) {
      if (value) {
        ::setenv(name.c_str(), value->c_str(), 1);
      } else {
        ::unsetenv(name.c_str());
      }
    }
  }

  const fs::path& home() const { return temp_.path(); }

  // Caches a revision of "owner/model" and makes it the main one.
  fs::path cache_model(const char* hub, const std::string& revision = "abc123") const {
    const fs::path repository = home() / hub / "models--owner--model";
    for (const char* folder : {"refs", "blobs"}) fs::create_directories(repository / folder);
    fs::create_directories(repository / "snapshots" / revision);
    write_file(repository / "refs/main", revision + "\n");
    return repository / "snapshots" / revision;
  }

  static std::string error_for(const std::string& name) {
    return error_of([&] { locate_model(name); });
  }

 private:
  TempDir temp_;
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(Locate, EachCacheVariableOverridesTheOneBefore) {
  fs::path snapshot = cache_model(".cache/huggingface/hub");
  EXPECT_EQ(locate_model("owner/model"), snapshot);
  snapshot = cache_model("xdg/huggingface/hub");
  ::setenv("XDG_CACHE_HOME", (home() / "xdg").c_str(), 1);
  EXPECT_EQ(locate_model("owner/model"), snapshot);
  snapshot = cache_model("hf/hub");
  ::setenv("HF_HOME", "~/hf", 1);
  EXPECT_EQ(locate_model("owner/model"), snapshot);
  snapshot = cache_model("direct");
  ::setenv("HF_HUB_CACHE", (home() / "direct").c_str(), 1);
  EXPECT_EQ(locate_model("owner/model"), snapshot);
}

TEST_F(Locate, VariablesInACachePathAreExpandedIfSet) {
  const fs::path snapshot = cache_model("$NO_SUCH_NAME/${HOME/$/hub");
  for (const char* start : {"$HOME", "${HOME}"}) {
    ::setenv("HF_HOME", (std::string(start) + "/$NO_SUCH_NAME/${HOME/$").c_str(), 1);
    EXPECT_EQ(locate_model("owner/model"), snapshot);
  }
}

TEST_F(Locate, WithoutHomeTheUsersFolderIsLookedUp) {
  ::unsetenv("HOME");
  const passwd* user = ::getpwuid(::getuid());
  const std::string folder = user != nullptr ? user->pw_dir : "~";
  EXPECT_CONTAINS(error_for("no-owner/no-model"), "cache, " + folder + "/.cache/huggingface/hub");
}

TEST_F(Locate, ChoosesTheMainRevisionOrTheOnlyOne) {
  const fs::path old = cache_model(".cache/huggingface/hub", "aaa");
  const fs::path main = cache_model(".cache/huggingface/hub", "bbb");
  const fs::path repository = main.parent_path().parent_path();
  EXPECT_EQ(locate_model("owner/model"), main);
  EXPECT_EQ(locate_model(repository.string()), main);
  fs::remove(repository / "refs/main");
  EXPECT_CONTAINS(error_for("owner/model"), "several revisions");
  fs::remove(main);
  write_file(repository / "snapshots/.DS_Store", "");
  EXPECT_EQ(locate_model("owner/model"), old);
}

TEST_F(Locate, ASnapshotOfLinksOpens) {
  const TinyFolder tiny;
  const fs::path snapshot = cache_model(".cache/huggingface/hub");
  int blob = 0;
  for (const auto& entry : fs::directory_iterator(tiny.path())) {
    const fs::path target = "../../blobs/" + std::to_string(blob++);
    fs::copy_file(entry, snapshot / target);
    fs::create_symlink(target, snapshot / entry.path().filename());
  }
  EXPECT_EQ(SafetensorsCheckpoint(locate_model("owner/model")).config(), synth_preset("tiny"));
}

TEST_F(Locate, SaysHowToGetWhatIsNotThere) {
  EXPECT_CONTAINS(error_for("owner/model"), "`hf download owner/model`");
  for (const char* name : {"", "nowhere", "./nowhere", "/no/where", "../no/where"}) {
    EXPECT_CONTAINS(error_for(name), "there is no folder");
  }
}

TEST_F(Locate, WantsAFolderOrAGgufFile) {
  write_file(home() / "config.json", "{}");
  EXPECT_EQ(locate_model(home().string()), home());
  EXPECT_CONTAINS(error_for(home() / "config.json"), "Name the folder: " + home().string());
  fs::create_directory(home() / "Q4");
  write_file(home() / "Q4/flash.gguf", "GGUF");
  for (const fs::path& path : {home() / "Q4/flash.gguf", home() / "Q4", home()}) {
    EXPECT_EQ(locate_model(path.string()), home() / "Q4/flash.gguf");
  }
  EXPECT_CONTAINS(error_for(home() / "flash.gguf"), "there is no file");
  write_file(home() / "model.safetensors", "");
  EXPECT_EQ(locate_model(home().string()), home());
}

}  // namespace
}  // namespace lockstep::testing
