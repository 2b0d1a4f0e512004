// What a connection has done on worker threads: a step of its whole session, or a job beside it.
#include "base/allocator.h"
#include "daemon/connection/internal.h"

static void do_work(uv_work_t *work) {
  td_session_work(((td_connection *)work->data)->session);
}

static void on_work_done(uv_work_t *work, int status) {
  (void)status;
  td_connection *self = work->data;
  self->is_working = false;
  td_connection_resume(&self->peer);
  td_connection_release(self);
}

// Until the work is done the session belongs to the worker, so no callback may fire.
void td_connection_start_work(td_connection *self) {
  uv_timer_stop(&self->timer);
  self->stall_time = 0;
  td_connection_watch(self, 0);
  self->is_working = true;
  self->references++;
  uv_queue_work(self->group->loop, &self->work, do_work, on_work_done);
}

struct job {
  uv_work_t work;
  td_job *job;
  td_connection *connection;
};

static void do_job(uv_work_t *work) {
  td_job *job = ((struct job *)work)->job;
  job->run(job->subject);
}

static void on_job_done(uv_work_t *work, int status) {
  (void)status;
  td_job *job = ((struct job *)work)->job;
  td_connection *self = ((struct job *)work)->connection;
  td_deallocate(NULL, work, sizeof(struct job));
  job->done(job->subject);
  self->jobs--;
  td_connection_resume(&self->peer);
  td_connection_release(self);
}

td_code td_connection_start_job(td_peer *peer, td_job *job, td_error *error) {
  td_connection *self = (td_connection *)peer;
  struct job *started = td_allocate(NULL, sizeof *started, error);
  if (!started) return TD_RESOURCE_EXHAUSTED;
  *started = (struct job){.job = job, .connection = self};
  self->jobs++;
  self->references++;
  uv_queue_work(self->group->loop, &started->work, do_job, on_job_done);
  return TD_OK;
}
