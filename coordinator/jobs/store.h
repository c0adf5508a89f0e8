#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task_queue.h"
#include "coordinator/jobs/database.h"
#include "coordinator/jobs/lines.h"
#include "coordinator/jobs/result_row.h"
#include "weft/v1/jobs.pb.h"

namespace weft::jobs {

// The store knows files and jobs by their numbers, which are never reused. Clients know their ids.
struct File {
  // The last two are a job's results, seen as a file. The values are stored.
  enum class Kind { kInput = 0, kOutput = 1, kErrors = 2 };

  int64_t number = 0;
  std::string id;
  std::string name;
  Kind kind = Kind::kInput;
  int64_t job = 0;  // That it came with, if any.
  int64_t bytes = 0;
  int64_t created = 0;
};

struct StoredJob {
  int64_t number = 0;
  v1::Job job;
};

// A range of a list that has the newest first.
struct Page {
  std::string after;  // An id.
  int limit = 1000;
};

// All that jobs keep, in one SQLite file. What a call has changed is on the disk when it returns,
// and one that fails has lost nothing. None holds others up for long. Thread-safe.
class Store {
 public:
  // A file on its way in. It leaves no trace unless it is given to AddFile or AddJob.
  class Upload {
   public:
    Upload(Store& store, File file) : store_(store), file_(std::move(file)) {}
    Upload(const Upload&) = delete;
    ~Upload() { store_.SweepFile(file_.number); }

    absl::Status Append(std::string_view bytes);
    // Nothing may be appended after this.
    absl::StatusOr<File> Finish(std::string_view name);

   private:
    friend class Store;
    absl::Status Flush();

    Store& store_;
    File file_;
    std::string pending_;
  };

  // It makes the folder and the store if need be.
  static absl::StatusOr<std::unique_ptr<Store>> Open(const std::string& folder);
  ~Store();

  absl::StatusOr<std::unique_ptr<Upload>> BeginUpload();
  absl::Status AddFile(const Upload& upload);
  absl::StatusOr<File> GetFile(std::string_view id);
  // Oldest first.
  absl::StatusOr<std::vector<File>> ListFiles();
  Source Read(const File& file);
  // It refuses the input of a running job. A file of results takes them with it.
  absl::Status DeleteFile(std::string_view id);

  // `input` is given if it came with the job, and is to go with it.
  absl::Status AddJob(const v1::Job& job, const Upload* input);
  absl::StatusOr<StoredJob> GetJob(std::string_view id);
  absl::StatusOr<v1::JobList> ListJobs(const Page& page);
  // Oldest first.
  absl::StatusOr<std::vector<StoredJob>> RunningJobs();
  // It does nothing to one that has been deleted.
  absl::Status Amend(int64_t job, absl::FunctionRef<void(v1::Job&)> change);
  absl::StatusOr<v1::Job> CancelJob(std::string_view id);
  absl::Status DeleteJob(std::string_view id);

  // The last of them completes the job. They are dropped if it has ended.
  absl::Status AddResults(int64_t job, std::span<const Outcome> outcomes);
  // Whether each request has a result.
  absl::StatusOr<std::vector<bool>> Answered(const StoredJob& job);
  // The next megabyte or so. It is empty at the end.
  absl::StatusOr<v1::Results> ReadResults(int64_t job, int64_t start);

 private:
  explicit Store(std::unique_ptr<Database> database) : database_(std::move(database)) {}

  absl::Status Migrate(const std::string& path);
  absl::Status Write(absl::FunctionRef<absl::Status()> work);
  // Each removes what has no id, a little at a time and on the sweeper's thread.
  void SweepFile(int64_t number);
  void SweepJob(int64_t number);
  absl::Status DeleteAll(const char* sql, std::initializer_list<Database::Value> values);
  // Gives the free pages back to the file system.
  absl::Status Shrink();
  // Until it says that it has changed nothing.
  absl::Status Repeat(absl::FunctionRef<absl::StatusOr<int64_t>()> step);

  absl::StatusOr<std::string> ReadChunk(const File& file, int64_t start);
  absl::StatusOr<std::string> ReadRows(const File& file, int64_t& position);

  // These need the lock.
  absl::StatusOr<File> NewFile();
  absl::Status Withdraw(const File& file);
  absl::StatusOr<std::vector<File>> SelectFiles(const char* sql,
                                                std::initializer_list<Database::Value> values);
  absl::StatusOr<std::vector<StoredJob>> SelectJobs(const char* sql,
                                                    std::initializer_list<Database::Value> values);
  absl::StatusOr<File> FindFile(std::string_view id);
  absl::StatusOr<StoredJob> FindJob(std::string_view id);
  absl::Status Publish(const File& file);
  absl::Status Save(const StoredJob& stored);
  absl::Status End(StoredJob& stored, v1::Job::State state);

  std::mutex mutex_;
  const std::unique_ptr<Database> database_;
  std::atomic<bool> is_closing_ = false;
  TaskQueue sweeper_;
};

}  // namespace weft::jobs
