//go:build unix

// Package handover replaces the running process with a new one on the same listeners.
// It also tells systemd which process is the service, and when that is ready.
package handover

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/cloudflare/tableflip"
	"github.com/coreos/go-systemd/v22/daemon"
	"go.uber.org/zap"
)

// startTimeout is how long a new process has to become ready.
const startTimeout = time.Minute

// An Upgrader starts the program afresh on SIGUSR2. A process can have only one. A nil
// Upgrader opens plain listeners and never hands over.
type Upgrader struct {
	flip       *tableflip.Upgrader
	signals    chan os.Signal
	addresses  map[string]int // how often each has been asked for
	log        *zap.Logger
	stop       context.CancelFunc
	running    sync.WaitGroup
	handedOver chan struct{}
}

// New takes up what the previous process has passed on, if there is one.
func New() (*Upgrader, error) {
	flip, err := tableflip.New(tableflip.Options{UpgradeTimeout: startTimeout})
	if err != nil {
		return nil, err
	}
	u := &Upgrader{flip: flip, signals: make(chan os.Signal, 1), addresses: map[string]int{}}
	signal.Notify(u.signals, syscall.SIGUSR2)
	return u, nil
}

// Listen returns the previous process's listener for the address, or else a new one.
func (u *Upgrader) Listen(address string) (net.Listener, error) {
	if u == nil {
		return net.Listen("tcp", address)
	}
	// Port 0 may be given several times. A later version must make the same names.
	u.addresses[address]++
	name := fmt.Sprintf("%s#%d", address, u.addresses[address])
	var bindErr error
	l, err := u.flip.ListenWithCallback("tcp", name, func(network, _ string) (l net.Listener, _ error) {
		l, bindErr = net.Listen(network, address)
		return l, bindErr
	})
	return l, cmp.Or(bindErr, err)
}

// Ready tells the previous process to drain, and starts to answer SIGUSR2. The channel
// is closed once a new process has taken over.
func (u *Upgrader) Ready(log *zap.Logger) <-chan struct{} {
	if u == nil {
		return nil
	}
	u.log = log
	// systemd must know before the previous process can exit, or it stops the service.
	u.claimService()
	if err := u.flip.Ready(); err != nil {
		log.Warn("the previous process is gone", zap.Error(err))
	}
	if u.flip.HasParent() {
		log.Info("took over from the previous process", zap.Int("pid", os.Getpid()))
	}
	u.handedOver = make(chan struct{})
	var ctx context.Context
	ctx, u.stop = context.WithCancel(context.Background())
	u.running.Go(func() {
		if u.upgradeOnSignal(ctx) {
			close(u.handedOver)
		}
	})
	return u.handedOver
}

// upgradeOnSignal reports whether it has handed over.
func (u *Upgrader) upgradeOnSignal(ctx context.Context) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-u.signals:
		}
		if err := whyNot(); err != nil {
			u.log.Warn("declining to upgrade", zap.Error(err))
			continue
		}
		u.awaitPrevious(ctx)
		u.log.Info("upgrading: starting a new process", zap.String("program", os.Args[0]))
		err := u.flip.Upgrade()
		if err == nil {
			return true
		}
		u.claimService() // the new process may have got as far as claiming it
		if ctx.Err() == nil {
			u.log.Error("the upgrade failed, and this process goes on; the new one's own error is above, if it gave one", zap.Error(err))
		}
	}
}

// whyNot returns an error if this process's exit would end its successor too.
func whyNot() error {
	switch pid := os.Getpid(); {
	case pid == 1:
		return errors.New("this is PID 1, so the container would stop with it; replace the container")
	case wrappedByInit():
		return errors.New("PID 1 runs this program, so the container would stop with it; replace the container")
	case os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(pid) && os.Getenv("NOTIFY_SOCKET") == "":
		return errors.New("systemd would stop the new process; the unit needs Type=notify and NotifyAccess=all")
	}
	return nil
}

// wrappedByInit reports whether the parent is a PID 1 such as tini or "sh -c", which has
// this program on its command line and exits when it does.
func wrappedByInit() bool {
	command, err := os.ReadFile("/proc/1/cmdline")
	return err == nil && os.Getppid() == 1 && bytes.Contains(command, []byte(os.Args[0]))
}

// awaitPrevious keeps the number of processes to two.
func (u *Upgrader) awaitPrevious(ctx context.Context) {
	slow := time.AfterFunc(time.Second, func() { u.log.Info("the upgrade waits for the previous process to drain") })
	defer slow.Stop()
	_ = u.flip.WaitForParent(ctx) // Upgrade fails if the wait did
}

// Stop ends an upgrade that is under way and declines later ones. It must follow Ready.
// Unless a new process has taken over, it tells systemd that the service is stopping.
func (u *Upgrader) Stop() {
	if u == nil {
		return
	}
	u.stop()
	u.flip.Stop()
	u.running.Wait()
	select {
	case <-u.handedOver:
	default:
		u.notify(daemon.SdNotifyStopping)
	}
}

func (u *Upgrader) claimService() {
	u.notify(fmt.Sprintf("MAINPID=%d\n%s", os.Getpid(), daemon.SdNotifyReady))
}

// notify does nothing outside systemd.
func (u *Upgrader) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		u.log.Warn("systemd could not be notified; the unit must allow AF_UNIX", zap.Error(err))
	}
}
