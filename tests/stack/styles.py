"""More applications for `applications.py` to build. Those with a `class` are C++."""

STYLES = {
    "command shell": r"""
        struct command { const char *name; int (*run)(int, char **); const char *help; };
        struct shell { char line[32]; int length; void (*put)(char);
                       const struct command *commands; int count; };
        static struct shell shell;
        KEEP void print(const char *text) { while (*text) shell.put(*text++); }
        KEEP void shell_init(void (*put)(char), const struct command *commands, int count)
          { shell.put = put; shell.commands = commands; shell.count = count; }
        KEEP int execute(char *line) {
          char *argv[4]; int argc = 0;
          for (char *p = line; *p && argc < 4;) {
            argv[argc++] = p;
            while (*p && *p != ' ') p++;
            if (*p) *p++ = 0;
          }
          for (int i = 0; argc && i < shell.count; i++)
            if (!strcmp(shell.commands[i].name, argv[0])) return shell.commands[i].run(argc, argv);
          print("what?");
          return -1;
        }
        KEEP void feed(char c) {
          if (c != '\n' && shell.length < 31) { shell.line[shell.length++] = c; return; }
          shell.line[shell.length] = 0; shell.length = 0; sink = execute(shell.line);
        }
        static void uart_put(char c) { USE(900); sink = c; }
        static int echo(int argc, char **argv) { USE(800); print(argv[1]); return 0; }
        static int erase(int argc, char **argv) { USE(1400); return atoi(argv[1]); }
        static const struct command commands[] = {{"echo", echo, "say"}, {"erase", erase, "wipe"}};
        static void run(void) {
          shell_init(uart_put, commands, 2);
          for (const char *p = "echo a\nerase 1\n"; *p; p++) feed(*p);
        }""",
    "handle with a buffer": """
        typedef struct uart {
          volatile uint32_t *registers; uint8_t rx[16]; uint16_t count; uint8_t *tx;
          void (*on_receive)(struct uart *); void (*on_error)(struct uart *);
        } uart;
        typedef struct { uint8_t frame[24]; uint8_t at; void (*on_frame)(const uint8_t *); } parser;
        static uart port; static parser decoder; static uint32_t fake[4];
        KEEP int uart_register(uart *u, int id, void (*f)(uart *)) {
          switch (id) { case 0: u->on_receive = f; return 0; case 1: u->on_error = f; return 0; }
          return -1;
        }
        KEEP void uart_service(uart *u) {
          u->rx[u->count++ % 16] = u->registers[1];
          if (u->registers[0] & 8) u->on_error(u); else u->on_receive(u);
          sink = 0;
        }
        KEEP void parse(parser *p, uint8_t byte)
          { p->frame[p->at++] = byte; if (!byte) p->on_frame(p->frame), p->at = 0; }
        static void frame(const uint8_t *data) { USE(1000); sink = data[0]; }
        static void received(uart *u) { USE(700); parse(&decoder, u->rx[input]); sink = 0; }
        static void failed(uart *u) { USE(1200); }
        static void run(void) {
          port.registers = fake; decoder.on_frame = frame;
          uart_register(&port, 0, received); uart_register(&port, 1, failed); uart_service(&port);
        }""",
    "one context": """
        typedef void (*callback)(void *);
        struct slot { callback run; void *user; };
        static struct {
          struct slot timers[3]; unsigned ticks; struct slot deferred[4]; uint8_t in, out;
          void (*log)(int);
        } app;
        KEEP void every(unsigned n, callback f, void *user)
          { app.timers[n] = (struct slot){f, user}; }
        KEEP void defer(callback f, void *user)
          { app.deferred[app.in++ & 3] = (struct slot){f, user}; }
        KEEP void pump(void) {
          while (app.in != app.out) { struct slot s = app.deferred[app.out++ & 3]; s.run(s.user); }
        }
        KEEP void tick(void) {
          app.ticks++;
          for (int i = 0; i < 3; i++) if (app.timers[i].run) app.timers[i].run(app.timers[i].user);
        }
        static void to_flash(int code) { USE(600); }
        static void commit(void *user) { USE(500); app.log(1); sink = 0; }
        static void second(void *user) { USE(700); defer(commit, 0); pump(); sink = 0; }
        static void run(void) { app.log = to_flash; every(input, second, 0); tick(); }""",
    "observers": """
        struct observer { void (*update)(struct observer *, int); struct observer *next; };
        struct subject { struct observer *first; int value; };
        struct display { int row; struct observer observer; void (*draw)(int); };
        static struct subject temperature, alarm;
        KEEP void attach(struct subject *s, struct observer *o) {
          struct observer **p = &s->first;
          while (*p) p = &(*p)->next;
          *p = o;
        }
        KEEP void publish(struct subject *s, int value) {
          s->value = value;
          for (struct observer *o = s->first; o; o = o->next) o->update(o, value);
        }
        static void draw(int value) { USE(900); }
        static void show(struct observer *o, int value)
          { USE(300); ((struct display *)((char *)o - 4))->draw(value); sink = 0; }
        static void limit(struct observer *o, int value) { USE(600); publish(&alarm, 1); sink = 0; }
        static void record(struct observer *o, int value) { USE(1300); }
        static void run(void) {
          static struct display lcd = {1, {show}, draw};
          static struct observer guard = {limit}, logger = {record};
          attach(&alarm, &lcd.observer); attach(&temperature, &guard);
          attach(&temperature, &logger); publish(&temperature, input);
        }""",
    "transition table": """
        struct fsm;
        struct state { void (*enter)(struct fsm *); void (*leave)(struct fsm *); };
        struct row { uint8_t from, event, to; int (*guard)(void); void (*action)(struct fsm *); };
        struct fsm { const struct row *rows; const struct state *states; uint8_t count, now;
                     void (*trace)(int); };
        KEEP void fire(struct fsm *m, int event) {
          for (const struct row *r = m->rows; r < m->rows + m->count; r++) {
            if (r->from != m->now || r->event != event || (r->guard && !r->guard())) continue;
            if (m->states[m->now].leave) m->states[m->now].leave(m);
            if (r->action) r->action(m);
            m->now = r->to;
            if (m->states[m->now].enter) m->states[m->now].enter(m);
            return;
          }
        }
        static int armed(void) { USE(1200); return !input; }
        static void spin(struct fsm *m) { USE(700); m->trace(1); sink = 0; }
        static void brake(struct fsm *m) { USE(1000); }
        static void lamp(struct fsm *m) { USE(100); }
        static void trace(int n) { USE(800); }
        static const struct state states[] = {{lamp, 0}, {spin, brake}};
        static const struct row rows[] = {{0, 1, 1, armed, lamp}, {1, 2, 0, 0, brake}};
        static void run(void) {
          struct fsm m = {rows, states, 2, 0, trace};
          fire(&m, 1); fire(&m, 2);
        }""",
    "pool of work items": """
        struct item { struct item *next; void (*run)(struct item *); void (*done)(int);
                      uint8_t payload[8]; };
        static struct item pool[6], *spare, *first, **last = &first;
        KEEP void init(void) { for (int i = 0; i < 6; i++) pool[i].next = spare, spare = &pool[i]; }
        KEEP int submit(void (*f)(struct item *), void (*done)(int), const void *data, size_t n) {
          struct item *w = spare;
          if (!w || n > sizeof w->payload) return -1;
          spare = w->next; memset(w, 0, sizeof *w);
          w->run = f; w->done = done; memcpy(w->payload, data, n);
          *last = w; last = &w->next;
          return 0;
        }
        KEEP void finish_item(struct item *w, int status) { USE(200); w->done(status); sink = 0; }
        KEEP void work(void) {
          for (struct item *w; (w = first); w->next = spare, spare = w) {
            if (!(first = w->next)) last = &first;
            w->run(w);
          }
        }
        static void written(int status) { USE(900); }
        static void write_page(struct item *w) { USE(800); finish_item(w, *w->payload); sink = 0; }
        static void run(void) { init(); submit(write_page, written, "abc", 3 + input); work(); }""",
    "layered devices": """
        struct block;
        struct block_ops { int (*read)(struct block *, unsigned, void *); void (*sync)(void); };
        struct block { const struct block_ops *ops; void *private; };
        struct spi { int (*exchange)(uint8_t *, size_t); void (*select)(int); };
        struct file_ops { int (*read)(void *, char *, int); };
        struct file { const struct file_ops *ops; void *data; };
        static struct file files[3];
        static int exchange(uint8_t *data, size_t n) { USE(700); return data[0] = n; }
        static void choose(int on) { USE(40); }
        static int card_read(struct block *b, unsigned sector, void *to) {
          USE(300); struct spi *s = b->private;
          s->select(1); int n = s->exchange(to, 64); s->select(0); return n;
        }
        static void card_sync(void) { USE(1500); }
        static const struct block_ops card_ops = {card_read, card_sync};
        static int fat_read(void *data, char *to, int n) {
          uint8_t sector[512]; struct block *b = data;
          b->ops->read(b, 0, sector); memcpy(to, sector, n); return n;
        }
        static int zero_read(void *data, char *to, int n) { USE(900); memset(to, 0, n); return n; }
        static const struct file_ops fat_ops = {fat_read}, zero_ops = {zero_read};
        KEEP int mount(const struct file_ops *ops, void *data) {
          for (int i = 0; i < 3; i++)
            if (!files[i].ops) return files[i].ops = ops, files[i].data = data, i;
          return -1;
        }
        KEEP int get(int n, char *to, int size)
          { return files[n].ops->read(files[n].data, to, size) + 1; }
        static void run(void) {
          static struct spi spi = {exchange, choose}; static struct block card = {&card_ops, &spi};
          char text[8];
          get(mount(&zero_ops, 0), text, 4); get(mount(&fat_ops, &card), text, 4);
          card.ops->sync();
        }""",
    "try and catch": """
        static jmp_buf frames[3]; static int depth;
        static struct { void (*run)(void *); void *user; } cleanups[4]; static int pending;
        static void (*reporter)(const char *, int);
        #define TRY if (!setjmp(frames[depth++]))
        KEEP void on_unwind(void (*f)(void *), void *user)
          { cleanups[pending].run = f; cleanups[pending++].user = user; }
        KEEP __attribute__((noreturn)) void throw_error(int code) {
          while (pending) pending--, cleanups[pending].run(cleanups[pending].user);
          longjmp(frames[--depth], code);
        }
        KEEP void set_reporter(void (*f)(const char *, int)) { reporter = f; }
        static void to_uart(const char *text, int code) { USE(500); }
        static void release(void *user) { USE(400); reporter("released", 0); sink = 0; }
        KEEP void decode(void) { USE(600); on_unwind(release, 0); if (!input) throw_error(2); }
        KEEP void load(void) { USE(300); TRY { decode(); depth--; } else throw_error(3); }
        static void run(void)
          { set_reporter(to_uart); TRY { load(); depth--; } else reporter("failed", 1); }""",
    "pin interrupts": """
        typedef void (*isr)(unsigned, void *);
        static isr pin_handlers[2][8]; static void *pin_users[2][8];
        static void (*dma_done[4])(int); static uint8_t levels[8];
        KEEP void on_pin(unsigned port, unsigned pin, isr f, void *user)
          { pin_handlers[port][pin] = f; pin_users[port][pin] = user; }
        KEEP void on_dma(int channel, void (*f)(int)) { dma_done[channel - 1] = f; }
        KEEP void dma_wait(int channel) { USE(100); dma_done[channel - 1](0); sink = 0; }
        KEEP void scan(unsigned port, unsigned flags) {
          for (unsigned pin = 0; flags; pin++, flags >>= 1) {
            levels[pin] = flags & 1;
            if (flags & 1) pin_handlers[port][pin](pin, pin_users[port][pin]);
          }
        }
        static void copied(int status) { USE(900); }
        static void ready(unsigned pin, void *user) { USE(700); dma_wait(*(int *)user); sink = 0; }
        static void key(unsigned pin, void *user) { USE(1300); }
        static void run(void) {
          static int channel = 2;
          on_dma(2 + input, copied); on_pin(input, 1, ready, &channel); on_pin(input, 2, key, 0);
          scan(input, 6 + input);
        }""",
    "sorted timers": """
        typedef struct timer { uint32_t due, period; void (*expire)(struct timer *); } timer;
        typedef struct { void (*idle)(void); uint32_t (*now)(void); void (*fault)(int); } hooks;
        static timer heap[8]; static int count; static hooks port;
        KEEP void configure(const hooks *h) { port = *h; }
        KEEP void add(uint32_t delay, void (*f)(timer *)) {
          uint32_t due = port.now() + delay; int i = 0;
          if (count == 8) { port.fault(1); return; }
          while (i < count && heap[i].due <= due) i++;
          memmove(&heap[i + 1], &heap[i], (count++ - i) * sizeof *heap);
          heap[i] = (timer){due, 0, f};
        }
        KEEP void loop(void) {
          while (count) {
            timer t = heap[0];
            memmove(heap, heap + 1, --count * sizeof *heap);
            t.expire(&t); port.idle();
          }
        }
        static void nap(void) { USE(1200); }
        static uint32_t clock_now(void) { USE(700); return input; }
        static void fault(int code) { USE(64); }
        static void off(timer *t) { USE(300); }
        static void on(timer *t) { USE(900); add(5, off); sink = 0; }
        static void run(void)
          { hooks h = {nap, clock_now, fault}; configure(&h); add(1, on); loop(); }""",
    "active objects": """
        struct active; typedef int (*state)(struct active *, int);
        struct active { state now; uint8_t queue[8], in, out; };
        struct blinker { struct active base; void (*led)(int); };
        static struct active *actives[3];
        KEEP void begin(struct active *a, int rank, state first)
          { a->now = first; actives[rank] = a; }
        KEEP void post(struct active *a, int signal) { a->queue[a->in++ % 8] = signal; }
        KEEP int step(void) {
          for (int rank = 2; rank >= 0; rank--) {
            struct active *a = actives[rank];
            if (a && a->in != a->out) return a->now(a, a->queue[a->out++ % 8]), 1;
          }
          return 0;
        }
        static void led(int on) { USE(800); }
        static int lit(struct active *a, int signal)
          { USE(900); ((struct blinker *)a)->led(signal); return 0; }
        static int dark(struct active *a, int signal) { USE(1300); a->now = lit; return 1; }
        static int count(struct active *a, int signal) { USE(200); post(actives[1], 1); return 0; }
        static void run(void) {
          static struct blinker b; static struct active counter;
          b.led = led; begin(&b.base, 1, dark); begin(&counter, 2, count);
          post(&b.base, 1); post(&counter, 1);
          while (step()) {}
        }""",
    "formatted log": """
        #include <stdarg.h>
        struct backend { void (*write)(const char *, size_t); int level; };
        static struct backend backends[2]; static int count; static void (*on_request)(int);
        KEEP void add_backend(void (*f)(const char *, size_t), int level)
          { backends[count++] = (struct backend){f, level}; }
        KEEP void say(int level, const char *format, ...) {
          char text[64]; va_list values; va_start(values, format);
          int n = vsnprintf(text, sizeof text, format, values); va_end(values);
          for (int i = 0; i < count; i++)
            if (level >= backends[i].level) backends[i].write(text, n);
        }
        KEEP void serve(void) { on_request(input); sink = 0; }
        static void to_flash(const char *text, size_t n) { USE(2000); sink = text[n - 1]; }
        static void request(int n) { USE(800); say(2, "%s %d", "request", n); sink = 0; }
        static void run(void) { add_backend(to_flash, 1); on_request = request; serve(); }""",
    "locals": """
        struct link { int count; char line[16]; void (*on_line)(const char *); };
        struct store { int used; char page[16]; void (*on_full)(void); };
        static struct store *store;
        KEEP void receive(struct link *l, char c)
          { l->line[l->count++] = c; if (!c) l->on_line(l->line); sink = 0; }
        KEEP void append(struct store *s, char c)
          { s->page[s->used++] = c; if (s->used == 1) s->on_full(); sink = 0; }
        static void erase(void) { USE(900); }
        static void save(const char *text) { USE(700); append(store, text[input]); sink = 0; }
        static void run(void) {
          struct link l = {.on_line = save}; struct store s = {.on_full = erase};
          store = &s; receive(&l, input);
        }""",
    "interfaces": """
        class Bus { public: virtual int transfer(int) = 0; };
        class Sensor { public: virtual int read() = 0; virtual void test() {} };
        class Listener { public: virtual void changed(int) = 0; Listener *next = nullptr; };
        class Spi : public Bus { int transfer(int byte) override { USE(700); return byte; } };
        class Gyro : public Sensor {
          Bus &bus;
          int read() override { USE(400); return bus.transfer(1) + 1; }
          void test() override { USE(1400); }
         public: Gyro(Bus &b) : bus(b) {}
        };
        class Pilot : public Sensor, public Listener {
          Sensor *sensor;
          int read() override { return 0; }
          void changed(int) override { USE(600); sink = sensor->read(); }
         public: Pilot(Sensor *s) : sensor(s) {}
        };
        static Listener *listeners;
        KEEP void subscribe(Listener *l) { l->next = listeners; listeners = l; }
        KEEP void notify() { for (auto *l = listeners; l; l = l->next) l->changed(input); }
        KEEP void check(Sensor &s) { s.test(); sink = 0; }
        static void run(void) {
          static Spi spi; static Gyro gyro(spi); static Pilot pilot(&gyro);
          subscribe(&pilot); check(gyro); notify();
        }""",
    "delegates": """
        class Delegate {
          void *object = nullptr; void (*stub)(void *, int) = nullptr;
         public:
          template <class T, void (T::*method)(int)> void bind(T *t)
            { object = t; stub = [](void *o, int n) { (static_cast<T *>(o)->*method)(n); }; }
          KEEP void operator()(int n) const { if (stub) stub(object, n); sink = 0; }
        };
        class Motor {
          void (Motor::*state)() = &Motor::stopped;
          void stopped() { USE(900); state = &Motor::running; }
          void running() { USE(500); stalled(1); sink = 0; }
         public:
          Delegate stalled;
          KEEP void step(int) { (this->*state)(); sink = 0; }
        };
        class Panel { public: void warn(int) { USE(1000); } };
        static Motor motor; static Panel panel; static Delegate tick;
        static void run(void) {
          motor.stalled.bind<Panel, &Panel::warn>(&panel); tick.bind<Motor, &Motor::step>(&motor);
          tick(0); tick(1);
        }""",
    "closures": """
        #include <functional>
        void std::__throw_bad_function_call() { for (;;) {} }
        class Loop {
          std::function<void()> jobs[4]; unsigned in = 0, out = 0;
         public:
          KEEP void post(std::function<void()> job) { jobs[in++ % 4] = std::move(job); }
          KEEP void drain() { while (in != out) jobs[out++ % 4](); }
        };
        class Button {
         public:
          std::function<void(int)> pressed;
          KEEP void poll() { USE(300); if (pressed) pressed(input); sink = 0; }
        };
        static void run(void) {
          Loop loop; Button button; int presses = 0;
          button.pressed = [&presses](int n) { USE(900); presses += n; };
          loop.post([&button] { USE(500); button.poll(); sink = 0; });
          loop.post([] { USE(1300); });
          loop.drain();
        }""",
    "cleanup stack": """
        struct cleanup { void (*undo)(void *); void *user; };
        static struct cleanup cleanups[6]; static int depth; static jmp_buf recover;
        static void (*volatile request)(void);
        KEEP void defer(void (*f)(void *), void *user)
          { cleanups[depth].undo = f; cleanups[depth++].user = user; }
        KEEP void unwind(void) {
          for (struct cleanup *c = cleanups + depth; c-- != cleanups;) c->undo(c->user);
          longjmp(recover, 1);
        }
        static void unlock(void *user) { USE(300); }
        static void close_file(void *user) { USE(900); sink = *(int *)user; }
        static void upload(void)
          { USE(700); int fd = 3; defer(unlock, 0); defer(close_file, &fd); unwind(); }
        static void run(void) { request = upload; if (!setjmp(recover)) request(); }""",
    "message queue": """
        struct message { void (*deliver)(const struct message *); uint8_t length, body[11]; };
        struct queue { unsigned in, out; uint8_t storage[64]; void (*on_empty)(void); };
        static struct queue inbox; static void (*volatile on_idle)(void);
        KEEP void send(struct queue *q, const void *item, size_t size)
          { memcpy(q->storage + q->in, item, size); q->in += size; }
        KEEP void receive(struct queue *q, void *item, size_t size) {
          memcpy(item, q->storage + q->out, size);
          if ((q->out += size) == q->in) q->on_empty();
        }
        static void doze(void) { USE(600); }
        static void show(const struct message *m) { USE(1400); sink = m->body[m->length]; }
        static void pump(void)
          { USE(500); struct message m; receive(&inbox, &m, sizeof m); m.deliver(&m); }
        static void run(void) {
          struct message m = {show, input}; inbox.on_empty = doze; on_idle = pump;
          send(&inbox, &m, sizeof m); on_idle();
        }""",
    "endpoints": """
        struct device; typedef void (*transfer)(struct device *, uint8_t);
        struct device { uint8_t address; uint16_t status[4]; transfer done[4][2];
          void (*reset)(void); int (*control[2])(struct device *, int); };
        static struct device usb;
        KEEP void set_up(struct device *d, uint8_t ep, transfer f)
          { d->done[ep & 3][ep >> 7] = f; }
        KEEP void poll(struct device *d, unsigned ep, unsigned in)
          { d->status[ep] = input; if (d->done[ep][in]) d->done[ep][in](d, ep); sink = 0; }
        static void setup(struct device *d, uint8_t ep) {
          USE(500);
          for (int i = 0; i < 2; i++) if (d->control[i] && d->control[i](d, ep)) break;
        }
        static void bulk(struct device *d, uint8_t ep) { USE(1100); }
        static int line_coding(struct device *d, int n) { USE(400); d->reset(); return 1; }
        static void reset(void) { USE(700); }
        static void run(void) {
          usb.reset = reset; usb.control[input] = line_coding;
          set_up(&usb, input, setup); set_up(&usb, 0x81 + input, bulk);
          poll(&usb, 1 + input, 1); poll(&usb, input, 0);
        }""",
    "menu": """
        struct item { const char *label; void (*select)(int); const struct item *children; };
        static void (*display)(const char *); static const struct item *path[4]; static int level;
        static void lcd(const char *text) { USE(800); sink = *text; }
        static void contrast(int n) { USE(700); display("contrast"); sink = 0; }
        static void about(int n) { USE(1200); }
        static const struct item settings[] = {{"contrast", contrast}, {"about", about}};
        static const struct item top[] = {{"settings", 0, settings}, {"about", about}};
        KEEP void use(void (*f)(const char *)) { display = f; }
        KEEP void press(int key) {
          const struct item *it = &path[level][key - '1'];
          if (it->children) path[++level] = it->children; else it->select(key);
          sink = 0;
        }
        static void run(void) {
          use(lcd); path[0] = top; press('2' + input); press('1' + input); press('1' + input);
        }""",
    "connections": """
        struct connection { struct connection *next; int port;
          int (*receive)(void *, struct connection *, const char *); void *user; };
        struct interface { int (*output)(struct interface *, const char *); char name[2]; };
        static struct connection *all; static struct interface *route;
        KEEP struct connection *listen(int port) {
          struct connection *c = calloc(1, sizeof *c);
          c->port = port; c->next = all;
          return all = c;
        }
        KEEP void arrive(int port, const char *data) {
          for (struct connection *c = all; c; c = c->next)
            if (c->port == port) c->receive(c->user, c, data);
        }
        static int ethernet(struct interface *i, const char *data) { USE(900); return *data; }
        static int echo(void *user, struct connection *c, const char *data)
          { USE(800); return route->output(route, data) + 1; }
        static int drop(void *user, struct connection *c, const char *data) { USE(99); return 0; }
        static void run(void) {
          route = malloc(sizeof *route); route->output = ethernet;
          listen(7)->receive = echo; listen(9)->receive = drop; arrive(7 + input, "ping");
        }""",
    "member states": """
        class Door {
          using State = void (Door::*)(int);
          State state = &Door::closed; int openings = 0;
          void closed(int event) { USE(600); state = &Door::open; openings++; }
          void open(int event) { USE(800); chime(openings); state = &Door::closed; }
         public:
          void (*chime)(int) = nullptr;
          KEEP void dispatch(int event) { (this->*state)(event); sink = 0; }
        };
        static Door door; static void (*volatile on_key)(void);
        static void ring(int n) { USE(700); }
        static void key(void) { USE(300); door.dispatch(input); sink = 0; }
        static void run(void) { door.chime = ring; on_key = key; on_key(); on_key(); }""",
}
