from lungfusion.cli.launcher import launch

if __name__ == "__main__":
    launch()
