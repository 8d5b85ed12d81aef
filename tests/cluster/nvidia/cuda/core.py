class Device:
    def set_current(self):
        pass
