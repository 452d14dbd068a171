/* A V4L2 capture driver in user space, loaded with LD_PRELOAD so that OpenCV's real backends run against it.
 *
 * It serves the regular file FAKE_V4L2_PATH. FAKE_V4L2_MODES lists its modes as "FOURCC:WIDTHxHEIGHT@FPS,...".
 * Like uvcvideo, it answers a request with the nearest mode. Every Y16 pixel is Y16_COUNT.
 * An MJPG frame is the file "FAKE_V4L2_PATH.WIDTHxHEIGHT.jpg"; without that file the mode fails to stream.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/videodev2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_MODES = 16, BUFFER_COUNT = 4, BUFFER_STRIDE = 1 << 22, Y16_COUNT = 29123 };
struct mode { unsigned fourcc, width, height, fps; };
static struct mode modes[MAX_MODES], *current;
static unsigned mode_count, requested_fps, next_buffer, bytes_used;

static int is_fake_device(int fd) {
    struct stat actual, expected;
    const char *path = getenv("FAKE_V4L2_PATH");
    return path && !fstat(fd, &actual) && !stat(path, &expected) && actual.st_ino == expected.st_ino &&
           actual.st_dev == expected.st_dev;
}

static void parse_modes(void) {
    for (char *text = strtok(strdup(getenv("FAKE_V4L2_MODES")), ","); text; text = strtok(NULL, ",")) {
        struct mode *mode = &modes[mode_count++];
        memcpy(&mode->fourcc, text, 4);
        sscanf(text + 5, "%ux%u@%u", &mode->width, &mode->height, &mode->fps);
    }
    current = modes;
}

static struct mode *find_nearest_mode(const struct v4l2_pix_format *request) {
    struct mode *nearest = modes;
    int least_distance = 1 << 30;
    for (struct mode *mode = modes; mode < modes + mode_count; mode++) {
        int distance = abs((int)(mode->width - request->width)) + abs((int)(mode->height - request->height));
        if (mode->fourcc == request->pixelformat && distance < least_distance) {
            nearest = mode;
            least_distance = distance;
        }
    }
    return nearest;
}

static unsigned get_frame_size(void) { return 2 * current->width * current->height; }

static int fill_buffers(int fd) {
    static unsigned short frame[BUFFER_STRIDE / 2];
    bytes_used = get_frame_size();
    for (unsigned index = 0; index < bytes_used / 2; index++)
        frame[index] = current->fourcc == V4L2_PIX_FMT_Y16 ? Y16_COUNT : 0x8080;
    if (current->fourcc == V4L2_PIX_FMT_MJPEG) {
        char path[4096];
        snprintf(path, sizeof path, "%s.%ux%u.jpg", getenv("FAKE_V4L2_PATH"), current->width, current->height);
        FILE *file = fopen(path, "rb");
        if (!file) return errno = ENOSPC, -1; /* uvcvideo's answer when the USB bus lacks the bandwidth */
        bytes_used = fread(frame, 1, get_frame_size(), file);
        fclose(file);
    }
    for (int index = 0; index < BUFFER_COUNT; index++)
        if (pwrite(fd, frame, bytes_used, index * BUFFER_STRIDE) < 0) return -1;
    return 0;
}

int ioctl(int fd, unsigned long request, void *argument) {
    if (_IOC_TYPE(request) != 'V' || !is_fake_device(fd))
        return ((int (*)(int, unsigned long, void *))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
    if (!current) parse_modes();
    struct v4l2_pix_format *format = &((struct v4l2_format *)argument)->fmt.pix;
    struct v4l2_fract *interval = &((struct v4l2_streamparm *)argument)->parm.capture.timeperframe;
    struct v4l2_buffer *buffer = argument;
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_STREAMING;
        return 0;
    case VIDIOC_S_FMT:
        current = find_nearest_mode(format);
        /* fall through */
    case VIDIOC_G_FMT:
        *format = (struct v4l2_pix_format){
            current->width, current->height, current->fourcc, V4L2_FIELD_NONE, 2 * current->width, get_frame_size()};
        return 0;
    case VIDIOC_S_PARM:
        requested_fps = interval->denominator / interval->numerator;
        /* fall through */
    case VIDIOC_G_PARM:
        *interval = (struct v4l2_fract){1, requested_fps && requested_fps < current->fps ? requested_fps : current->fps};
        return 0;
    case VIDIOC_REQBUFS:
        if (((struct v4l2_requestbuffers *)argument)->count) ((struct v4l2_requestbuffers *)argument)->count = BUFFER_COUNT;
        return ftruncate(fd, BUFFER_COUNT * BUFFER_STRIDE);
    case VIDIOC_DQBUF:
        buffer->index = next_buffer++ % BUFFER_COUNT;
        buffer->bytesused = bytes_used;
        /* fall through */
    case VIDIOC_QUERYBUF:
        buffer->length = get_frame_size();
        buffer->m.offset = buffer->index * BUFFER_STRIDE;
        return 0;
    case VIDIOC_STREAMON:
        return fill_buffers(fd);
    case VIDIOC_QBUF:
    case VIDIOC_STREAMOFF:
        return 0;
    case VIDIOC_G_INPUT:
        return *(int *)argument = 0;
    case VIDIOC_ENUMINPUT:
        return 0;
    default:
        return errno = ENOTTY, -1;
    }
}
