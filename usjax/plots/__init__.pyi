from .flow import save_flow as save_flow
from .flow import writing_flow_movie as writing_flow_movie
from .movies import writing_movie as writing_movie
from .pictures import draw_bmode as draw_bmode
from .pictures import save_bmode as save_bmode
