/* What streams, events and graphs share. All of it needs sim::streams_lock. */
#ifndef GPUCOLL_SIM_STREAM_H
#define GPUCOLL_SIM_STREAM_H

#include "test/sim/sim.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

namespace sim
{

/* One lock for all streams keeps waits between them simple. */
extern std::mutex streams_lock;
extern std::set<CUstream> &streams;

struct Progress {
    uint64_t submitted = 0;
    uint64_t completed = 0;
    uint64_t first_awaited = UINT64_MAX;
    std::condition_variable advanced{};
};

/* A point in a stream. It may outlive the stream. */
struct Mark {
    std::shared_ptr<Progress> progress;
    uint64_t position = 0;

    bool reached() const;
    void await() const; /* takes the lock itself */
};

/* A stream's part in a capture. The stream that began it is branch 0. */
struct Branch {
    CUgraph graph = nullptr;
    unsigned number = 0;
};

/* Where an event was recorded during a capture. */
struct CapturedPoint {
    uint64_t capture_id = 0;
    size_t node = 0;
};

/* stream.cpp */
bool is_default(CUstream stream);
CUstream resolve(CUstream stream);
CUgraph capture_in_the_way(CUstream stream);
CUresult check_usable(CUstream stream);
void submit(CUstream stream, Work work); /* behind the streams that it interlocks with */
CUstream open_stream(CUcontext context, bool blocking);
void close_stream(CUstream stream);

/* graph.cpp */
CapturedPoint capture_work(CUstream stream, Work work);
CUresult capture_wait(CUstream stream, CapturedPoint point);
CUresult spoil(CUgraph capture, CUresult error);

} // namespace sim

struct CUstream_st {
    CUcontext context;
    bool blocking;
    unsigned long long id;
    bool closing = false;
    sim::Branch capture{};
    std::shared_ptr<sim::Progress> progress = std::make_shared<sim::Progress>();
    std::deque<sim::Work> queue{};
    std::condition_variable arrived{};
    uint64_t end_of_work = 0; /* what follows only records events */

    sim::Mark end() const
    {
        return {progress, progress->submitted};
    }

    void push(sim::Work work)
    {
        queue.push_back(std::move(work));
        end_of_work = ++progress->submitted;
        arrived.notify_one();
    }
};

#endif
